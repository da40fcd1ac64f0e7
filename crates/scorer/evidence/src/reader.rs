//! Reads evidence paths, choosing a parser for each file by its contents.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use understudy_config::Config;
use understudy_core::evidence::{Coverage, Findings, Note, ObservedAction};
use understudy_core::scoring::coalesce_coverage;
use understudy_gitops::is_clone;
use walkdir::WalkDir;

use crate::deriver::{ActionDeriver, Checkpoint};
use crate::error::Error;
use crate::fact::Fact;
use crate::input::{InputReader, ProgressCallback};
use crate::notes;
use crate::report::FileReport;
use crate::scanner::{JsonScanner, ScanResult};

/// Everything in a set of evidence paths except the facts.
#[derive(Debug, Default)]
pub struct EvidenceSummary {
    /// The covered intervals, not yet merged across files.
    pub coverage: Vec<Coverage>,
    /// The path and the notes of each notes sheet.
    pub sheets: Vec<(PathBuf, Vec<Note>)>,
    /// The actions in Git clones and pull requests.
    pub gitops_actions: Vec<ObservedAction>,
    /// One report per file or Git clone.
    pub file_reports: Vec<FileReport>,
}

/// The findings from all input paths, with one report per file or Git clone.
#[derive(Debug, Default)]
pub struct ParsedEvidence {
    /// The actions are sorted by time and include every actor class. Follow-up writes by controllers are excluded.
    pub findings: Findings,
    pub file_reports: Vec<FileReport>,
}

/// Reads `paths` (files, directories, or `-` for standard input) as evidence about one cluster, and passes their facts
/// to `sink` in batches. `progress` is called with the number of input bytes consumed since its previous call.
pub fn read_facts<E: From<Error>>(
    paths: &[PathBuf],
    config: &Config,
    progress: ProgressCallback,
    mut sink: impl FnMut(Vec<Fact>) -> Result<(), E>,
) -> Result<EvidenceSummary, E> {
    let (mut scanner, mut summary, mut clone_paths) =
        (JsonScanner::new(&config.scoring), EvidenceSummary::default(), Vec::new());
    for path in paths {
        for path in list_input_paths(path)? {
            if is_clone(&path) {
                clone_paths.push(path);
                continue;
            }
            let to_read_error = |source| Error::Read { path: path.clone(), source };
            let reader = InputReader::open(&path, progress).map_err(to_read_error)?;
            if notes::is_notes_file(reader.head()) {
                let (notes, report) =
                    notes::parse_notes(&path, &reader.read_to_end(notes::MAX_FILE_BYTES).map_err(to_read_error)?);
                summary.file_reports.push(report);
                summary.sheets.push((path, notes));
            } else {
                summary.file_reports.push(scanner.scan_file(&path, &reader, &mut sink)?.map_err(
                    |error| match error {
                        Error::UnsupportedFormat { path }
                            if let Some(problem) = notes::find_missing_column(reader.head()) =>
                        {
                            Error::MissingColumn { path, problem }
                        }
                        other_error => other_error,
                    },
                )?);
            }
        }
    }
    let ScanResult { facts, coverage, pull_requests } = scanner.into_result();
    sink(facts)?;
    let gitops = understudy_gitops::read_actions(&clone_paths, pull_requests, &config.gitops).map_err(Error::from)?;
    summary
        .file_reports
        .extend(gitops.commit_counts.iter().map(|(path, count)| FileReport::new(path, "Git history", *count)));
    for (path, warning) in gitops.warnings {
        if let Some(report) = summary.file_reports.iter_mut().find(|report| report.path == path) {
            report.warnings.push(warning);
        }
    }
    Ok(EvidenceSummary {
        coverage: [coverage, gitops.findings.coverage].concat(),
        gitops_actions: gitops.findings.actions,
        ..summary
    })
}

/// Reads `paths` like [`read_facts`], and derives their actions in memory.
pub fn read_evidence(paths: &[PathBuf], config: &Config, progress: ProgressCallback) -> Result<ParsedEvidence, Error> {
    let mut facts_by_day = BTreeMap::<_, Vec<Fact>>::new();
    let EvidenceSummary { coverage, sheets, gitops_actions, file_reports } =
        read_facts(paths, config, progress, |facts| {
            facts.into_iter().for_each(|fact| facts_by_day.entry(fact.time.date_naive()).or_default().push(fact));
            Ok::<_, Error>(())
        })?;
    let coverage = coalesce_coverage(coverage, &config.scoring);
    let mut deriver = ActionDeriver::new(Checkpoint::default(), &coverage, &config.actors, &config.scoring);
    let daily_actions = facts_by_day.into_values().chain([Vec::new()]).map(|facts| deriver.add_day(facts));
    let mut actions: Vec<_> = daily_actions.chain([gitops_actions]).flatten().collect();
    actions.sort_by_cached_key(|action| action.at);
    let notes = sheets.into_iter().flat_map(|(_, notes)| notes).collect();
    Ok(ParsedEvidence { findings: Findings { actions, coverage, links: deriver.list_links(), notes }, file_reports })
}

/// Returns `path` itself if it is not a directory, or else every file and Git clone below it, skipping hidden entries.
fn list_input_paths(path: &Path) -> Result<Vec<PathBuf>, Error> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let is_visible =
        |entry: &walkdir::DirEntry| entry.depth() == 0 || !entry.file_name().to_string_lossy().starts_with('.');
    let mut input_paths = Vec::new();
    let mut entries = WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter().filter_entry(is_visible);
    while let Some(entry) = entries.next() {
        let entry = entry.map_err(|error| Error::Read { path: path.into(), source: error.into() })?;
        if entry.file_type().is_file() {
            input_paths.push(entry.into_path());
        } else if is_clone(entry.path()) {
            entries.skip_current_dir();
            input_paths.push(entry.into_path());
        }
    }
    if input_paths.is_empty() { Err(Error::EmptyDirectory { path: path.into() }) } else { Ok(input_paths) }
}
