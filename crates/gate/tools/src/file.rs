//! A tool that reads, writes or deletes a text file under a root directory. Every path is resolved through the root's
//! `cap_std` handle, which prevents path traversal.

use std::io::{self, ErrorKind, Read, Write as _};
use std::path::{Component, Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};
use async_trait::async_trait;
use cap_std::ambient_authority;
use cap_std::fs::{Dir, OpenOptions};
use serde_json::{Value, json};
use understudy_config::gate::{FileOperation, FileToolConfig};
use understudy_core::ledger::Diff;
use understudy_gate_engine::{
    ResultState, Tool, ToolCall, ToolError, ToolSpec, UndoCall, WriteOutcome, WritePlan, WriteRecord, compute_digest,
};

const MAX_FILE_BYTES: usize = 1 << 20;

/// Serializes file operations, so that no other gate write occurs between comparing a file and replacing it.
static FILE_LOCK: Mutex<()> = Mutex::new(());

pub struct FileTool {
    spec: ToolSpec,
    config: FileToolConfig,
}

struct FileChange {
    root: Dir,
    path: PathBuf,
    /// The current content; `new_content` is the requested content. `None` means that the file does not exist.
    old_content: Option<String>,
    new_content: Option<String>,
}

impl FileTool {
    pub fn new(spec: ToolSpec, config: &FileToolConfig) -> Result<Self> {
        let root = config.root.display();
        Dir::open_ambient_dir(&config.root, ambient_authority()).with_context(|| format!("cannot open {root}"))?;
        Ok(Self { spec, config: config.clone() })
    }

    async fn run_file_operation<T: Send + 'static>(
        &self,
        call: &ToolCall,
        operation: impl FnOnce(FileChange) -> T + Send + 'static,
    ) -> Result<T, ToolError> {
        let (config, arguments) = (self.config.clone(), call.arguments.clone());
        let task = tokio::task::spawn_blocking(move || {
            let _guard = FILE_LOCK.lock().unwrap_or_else(PoisonError::into_inner);
            FileChange::new(&config, &arguments).map(operation)
        });
        task.await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
    }
}

impl FileChange {
    fn new(config: &FileToolConfig, arguments: &Value) -> Result<Self, ToolError> {
        let requested_path = arguments["path"].as_str().unwrap_or_default();
        let path: PathBuf = Path::new(requested_path).components().collect();
        // Accept only the normalized form of a path, so that a check on the argument also applies to the file.
        let is_normalized = path.as_os_str() == requested_path
            && path.components().all(|component| matches!(component, Component::Normal(_)));
        if requested_path.is_empty() || !is_normalized || requested_path.contains(char::is_control) {
            return Err(ToolError::from_failed_check(
                "path",
                "`path` must be a normalized relative path, such as notes/today.md",
            ));
        }
        let new_content = arguments["content"].as_str().filter(|_| config.operation == FileOperation::Write);
        if new_content.is_some_and(|content| content.len() > MAX_FILE_BYTES) {
            return Err(ToolError::Invalid("`content` must be at most 1 MiB".into()));
        }
        let root = Dir::open_ambient_dir(&config.root, ambient_authority());
        let root = root.map_err(|error| ToolError::Unavailable(format!("cannot open file.root: {error}")))?;
        let old_content = read_regular_file(&root, &path)
            .map_err(|error| ToolError::from_failed_check("path", format!("cannot read {requested_path}: {error}")))?;
        Ok(Self { root, path, old_content, new_content: new_content.map(Into::into) })
    }

    fn build_plan(&self, root: &Path) -> WritePlan {
        let id = self.path.display().to_string();
        let build_state = |content: &Option<String>| {
            content
                .iter()
                .map(|content| (id.clone(), [("content".into(), json!(content))].into_iter().collect()))
                .collect()
        };
        let plan = WritePlan::from_diff(Diff {
            operation: if self.new_content.is_some() { "write" } else { "delete" }.into(),
            entity_type: "file".into(),
            old_state: build_state(&self.old_content),
            new_state: build_state(&self.new_content),
            affected_ids: vec![id.clone()],
            ..Diff::default()
        });
        WritePlan {
            precondition_digest: compute_digest(&(&plan.precondition_digest, root.to_string_lossy())),
            tool_state: compute_digest(&self.old_content).into(),
            ..plan
        }
    }

    fn commit(&self, key: &str) -> WriteOutcome {
        if let Err(error) = self.replace_atomically(key) {
            return WriteOutcome::new_failed(format!("the file is unchanged: {error}"));
        }
        // Until the parent directories are synced, a power loss could revert a write that is recorded as applied.
        let sync_directory = |directory: &Path| self.root.open(Path::new(".").join(directory))?.sync_all();
        match self.path.ancestors().skip(1).try_for_each(sync_directory) {
            Ok(()) => build_applied_outcome(),
            Err(error) => WriteOutcome::new_unknown(format!("cannot sync the parent directory: {error}")),
        }
    }

    /// Determines an attempt's outcome from the file's content. `original_digest` is the digest of the content at the
    /// shadow run. Returns `None` if the content is neither the original nor the requested one.
    fn resolve_outcome(&self, key: &str, original_digest: &Value) -> Option<WriteOutcome> {
        self.remove_temporary_file(key);
        if self.old_content == self.new_content {
            return Some(build_applied_outcome());
        }
        (*original_digest == compute_digest(&self.old_content))
            .then(|| WriteOutcome::new_failed("the file is unchanged"))
    }

    fn build_temporary_path(&self, key: &str) -> PathBuf {
        self.path.with_file_name(format!(".{key}.draft"))
    }

    /// Removes the temporary file for `key`, which an interrupted attempt may have left.
    fn remove_temporary_file(&self, key: &str) {
        let _ = self.root.remove_file(self.build_temporary_path(key));
    }

    /// Replaces or deletes the file atomically, so that a reader sees either the complete old or the complete new
    /// content.
    fn replace_atomically(&self, key: &str) -> io::Result<()> {
        let Some(content) = &self.new_content else { return self.root.remove_file(&self.path) };
        let temporary_path = self.build_temporary_path(key);
        temporary_path.parent().map_or(Ok(()), |directory| self.root.create_dir_all(directory))?;
        self.remove_temporary_file(key);
        let mut file = self.root.open_with(&temporary_path, OpenOptions::new().write(true).create_new(true))?;
        let mut write_and_rename = || {
            if self.old_content.is_some() {
                file.set_permissions(self.root.metadata(&self.path)?.permissions())?;
            }
            file.write_all(content.as_bytes())?;
            file.sync_all()?;
            self.root.rename(&temporary_path, &self.root, &self.path)
        };
        write_and_rename().inspect_err(|_| self.remove_temporary_file(key))
    }
}

fn build_applied_outcome() -> WriteOutcome {
    WriteOutcome::new_applied("the file is as the diff shows")
}

/// Reads `path` under `root`, and returns `None` if it does not exist. Rejects every symbolic link, even one that stays
/// under `root`, because the diff would name one file while the write changes another.
fn read_regular_file(root: &Dir, path: &Path) -> io::Result<Option<String>> {
    let mut prefix = PathBuf::new();
    for component in path {
        prefix.push(component);
        match root.symlink_metadata(&prefix) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            Ok(metadata) if metadata.is_symlink() => return Err(io::Error::other("the path contains a symbolic link")),
            Ok(metadata) if prefix == path && !metadata.is_file() => {
                return Err(io::Error::other("not a regular file"));
            }
            Ok(metadata) if prefix == path && metadata.len() > MAX_FILE_BYTES as u64 => {
                return Err(io::Error::other("the file exceeds 1 MiB"));
            }
            Ok(_) => {}
            Err(error) => return Err(error),
        }
    }
    io::read_to_string(root.open(path)?.take(MAX_FILE_BYTES as u64 + 1)).map(Some)
}

#[async_trait]
impl Tool for FileTool {
    fn get_spec(&self) -> &ToolSpec {
        &self.spec
    }

    async fn execute_read(&self, call: &ToolCall) -> Result<Value, ToolError> {
        self.run_file_operation(call, |change| json!({"content": change.old_content})).await
    }

    async fn plan_write(&self, call: &ToolCall) -> Result<WritePlan, ToolError> {
        let (root, tool) = (self.config.root.clone(), self.spec.name.clone());
        let build_plan_with_undo = move |change: FileChange| {
            let build_undo = |content| UndoCall { tool, arguments: json!({"path": change.path, "content": content}) };
            WritePlan {
                undo: change.old_content.as_ref().filter(|_| change.new_content.is_some()).map(build_undo),
                ..change.build_plan(&root)
            }
        };
        self.run_file_operation(call, build_plan_with_undo).await
    }

    async fn apply_write(&self, call: &ToolCall, approved_plan: &WritePlan) -> WriteOutcome {
        let (root, key, expected_digest) =
            (self.config.root.clone(), call.key.clone(), approved_plan.precondition_digest.clone());
        let commit_if_unchanged = move |change: FileChange| {
            if change.build_plan(&root).precondition_digest == expected_digest {
                change.commit(&key)
            } else {
                WriteOutcome::new_stale()
            }
        };
        self.run_file_operation(call, commit_if_unchanged).await.unwrap_or_else(Into::into)
    }

    async fn resolve_outcome(&self, call: &ToolCall, approved_plan: &WritePlan) -> Option<WriteOutcome> {
        let (key, original_digest) = (call.key.clone(), approved_plan.tool_state.clone());
        self.run_file_operation(call, move |change| change.resolve_outcome(&key, &original_digest)).await.ok()?
    }

    async fn check_result(
        &self,
        applied_write: &WriteRecord,
        _later_writes: &[WriteRecord],
    ) -> Result<ResultState, ToolError> {
        self.run_file_operation(&applied_write.call, |change| {
            ResultState::from_presence(change.old_content == change.new_content)
        })
        .await
    }
}
