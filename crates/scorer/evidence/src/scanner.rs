//! Scans files of JSON records in parallel, and passes their facts to a sink in batches of bounded size.

use std::io;
use std::mem::take;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use chrono::TimeDelta;
use rayon::prelude::*;
use understudy_core::evidence::{Coverage, EvidenceLocation, EvidenceSource};
use understudy_core::scoring::{ScoringRules, get_gap_threshold};

use crate::clusters::ClusterSet;
use crate::error::Error;
use crate::fact::Fact;
use crate::fact_buffer::FactBuffer;
use crate::input::{InputReader, RecordBatch};
use crate::position::{LineIndex, RecordPosition};
use crate::record::RecordCollector;
use crate::report::{FileReport, FileStats};
use crate::{audit, events};

/// Disk throughput is the bottleneck above this number of threads.
const MAX_THREADS: usize = 8;
/// A round of scanning ends when one thread has buffered this many facts.
const MAX_BUFFERED_FACTS: usize = 1024;
/// Audit coverage is recorded with every gap of at least this length, so that `audit_gap` can be changed later.
const AUDIT_GAP_RESOLUTION: TimeDelta = TimeDelta::minutes(1);

/// Reads JSON files with one collector and one reusable batch per worker thread.
pub struct JsonScanner {
    workers: Vec<(RecordCollector, RecordBatch)>,
    line_index: LineIndex,
    /// The facts of the last round, which the sink receives while the next round is scanned.
    pending_facts: Vec<Fact>,
    coverage: Vec<Coverage>,
    /// The clusters that the finished files name.
    clusters: ClusterSet,
}

/// What remains after all files are scanned.
pub struct ScanResult {
    /// The facts that the sink has not received yet.
    pub facts: Vec<Fact>,
    pub coverage: Vec<Coverage>,
    /// The pull request records, sorted by file and line.
    pub pull_requests: Vec<(EvidenceLocation, understudy_gitops::ForgeRecord)>,
}

impl JsonScanner {
    pub fn new(rules: &ScoringRules) -> Self {
        let gap_threshold = get_gap_threshold(EvidenceSource::Audit, rules).min(AUDIT_GAP_RESOLUTION);
        let repeat_cache = audit::RepeatCache::default();
        let create_worker = |_| {
            (
                RecordCollector::new(audit::AuditCollector::new(gap_threshold, repeat_cache.clone())),
                RecordBatch::default(),
            )
        };
        let workers = (0..rayon::current_num_threads().min(MAX_THREADS)).map(create_worker).collect();
        let (line_index, pending_facts, coverage, clusters) = Default::default();
        Self { workers, line_index, pending_facts, coverage, clusters }
    }

    /// Reads all records from `reader`, and returns the report for `path`. The outer error is that of `sink`.
    pub fn scan_file<E>(
        &mut self,
        path: &Path,
        reader: &InputReader,
        sink: &mut impl FnMut(Vec<Fact>) -> Result<(), E>,
    ) -> Result<Result<FileReport, Error>, E> {
        let file_index = self.line_index.get_next_file_index();
        self.line_index.add_file(&path.to_string_lossy());
        loop {
            let (facts, mut has_more) = (take(&mut self.pending_facts), Ok(false));
            rayon::in_place_scope(|scope| {
                scope.spawn(|_| has_more = self.scan_round(reader, file_index));
                sink(facts)
            })?;
            match has_more {
                Ok(true) => {}
                Ok(false) => return Ok(self.finish_file(path, reader)),
                Err(source) => return Ok(Err(Error::Read { path: path.into(), source })),
            }
        }
    }

    /// Reads batches until a thread's fact buffer is full, and returns false if the input ended first.
    fn scan_round(&mut self, reader: &InputReader, file_index: u32) -> io::Result<bool> {
        let is_full = AtomicBool::new(false);
        let scan_batches = |(collector, batch): &mut (RecordCollector, RecordBatch)| {
            let mut batch_line_counts = Vec::new();
            while !is_full.load(Ordering::Relaxed) && reader.read_batch(batch)? {
                let batch_index = batch.index() as u32;
                collector.stats.is_list |= batch.is_in_list();
                let line_count = batch.for_each_record(|record, line_offset| {
                    collector.add_record(record, RecordPosition { file_index, batch_index, line_offset })
                });
                batch_line_counts.push((batch_index, line_count));
                is_full.fetch_or(collector.facts.count_facts() >= MAX_BUFFERED_FACTS, Ordering::Relaxed);
            }
            Ok(batch_line_counts)
        };
        let batch_line_counts = self.workers.par_iter_mut().map(scan_batches).collect::<io::Result<Vec<_>>>()?;
        self.line_index.add_batches(batch_line_counts.concat());
        for (worker, _) in &mut self.workers {
            self.pending_facts.extend(worker.facts.drain_facts(&self.line_index));
        }
        Ok(is_full.into_inner())
    }

    /// Collects the coverage and the statistics of the file that was just read, and builds its report.
    fn finish_file(&mut self, path: &Path, reader: &InputReader) -> Result<FileReport, Error> {
        let (mut stats, mut audit_coverages, mut event_coverages) = (FileStats::default(), Vec::new(), Vec::new());
        for (worker, _) in &mut self.workers {
            stats = stats.merge(take(&mut worker.stats));
            audit_coverages.push(worker.audit.take_file_coverage());
            event_coverages.push(worker.events.take_file_coverage());
            self.clusters.add_all(&worker.clusters);
        }
        reader.collect_clusters(&mut self.clusters);
        self.clusters.ensure_single_cluster(path)?;
        let mut deferred_facts = FactBuffer::default();
        let collectors = self.workers.iter_mut().map(|(worker, _)| &mut worker.audit).collect();
        audit::AuditCollector::resolve_deferred_entries(collectors, &mut deferred_facts);
        self.pending_facts.extend(deferred_facts.drain_facts(&self.line_index));
        let mut report = stats.build_report(path, reader.head().trim_ascii().is_empty(), &self.line_index)?;
        self.coverage.extend(audit::FileCoverage::merge_into_coverage(audit_coverages));
        match events::FileCoverage::merge_into_coverage(event_coverages, stats.is_list) {
            Ok(coverage) => self.coverage.extend(coverage),
            Err(warning) => report.warnings.push(warning.into()),
        }
        if reader.is_truncated() {
            report.warnings.push("compressed data is truncated or corrupt; it was read up to the error".into());
        }
        Ok(report)
    }

    pub fn into_result(self) -> ScanResult {
        let mut records: Vec<_> = self.workers.into_iter().flat_map(|(worker, _)| worker.pull_requests).collect();
        records.sort_by_key(|(position, _)| *position);
        let pull_requests =
            records.into_iter().map(|(position, record)| (self.line_index.resolve_origin(position), record)).collect();
        ScanResult { facts: self.pending_facts, coverage: self.coverage, pull_requests }
    }
}
