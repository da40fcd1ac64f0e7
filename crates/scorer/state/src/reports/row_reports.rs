//! The reports that have every verdict row: `verdicts.csv`, `verdicts.jsonl.zst` and the incident list of `report.html`.

use std::fs::File;
use std::io::{self, Seek, Write};

use anyhow::{Context, Result};
use rayon::prelude::*;
use rusqlite::Connection;
use understudy_core::Time;
use understudy_core::scoring::{ScoringRules, VerdictRow, VerdictSummary};
use understudy_report::{ReportData, csv, html};
use understudy_storage::{FileReplacement, VERDICTS_FILE_NAME};

use super::summaries::SummaryBuffer;
use crate::database::json::{decode_json, to_corruption_error};
use crate::database::verdicts;
use crate::output_directory::OutputDirectory;
use crate::pipeline::run_pipeline;

/// Small enough for a block to stay in the CPU cache, and for a browser to parse its timelines on a click.
const ROWS_PER_BLOCK: usize = 500;
const BLOCKS_PER_THREAD: usize = 4;
/// Faster than level 1, for a file that is about a quarter larger.
const ZSTD_LEVEL: i32 = -3;

/// The rendered rows, which are not visible to readers until they are committed.
pub struct RowReports {
    csv: FileReplacement,
    jsonl: FileReplacement,
    /// The data blocks of `report.html`. They follow the aggregates, which are known only after the last row.
    html_blocks: File,
}

#[derive(Default)]
struct RenderedBlock {
    csv: Vec<u8>,
    compressed_jsonl: Vec<u8>,
    html: Vec<u8>,
    summaries: SummaryBuffer,
}

impl RowReports {
    /// Renders every stored verdict, and returns the summaries of the rows too.
    pub fn render(
        connection: &Connection,
        directory: &OutputDirectory,
        rules: &ScoringRules,
        now: Time,
    ) -> Result<(Self, SummaryBuffer)> {
        let describe_html_error = || format!("cannot write {}", directory.get_report_path("report.html").display());
        let mut reports = Self {
            csv: FileReplacement::create(&directory.get_report_path("verdicts.csv"))?,
            jsonl: FileReplacement::create(&directory.get_report_path(VERDICTS_FILE_NAME))?,
            html_blocks: tempfile::tempfile_in(directory.get_report_path(".")).with_context(describe_html_error)?,
        };
        reports.csv.append(|file| csv::write_verdicts_header(file))?;
        // A zstd file needs at least one frame.
        reports.jsonl.append(|file| zstd::stream::copy_encode(io::empty(), file, ZSTD_LEVEL))?;

        let mut summaries = SummaryBuffer::default();
        let render_blocks =
            |blocks: Vec<Vec<u8>>| blocks.into_par_iter().map(|lines| render_block(&lines, rules, now)).collect();
        let write_blocks = |blocks: Vec<RenderedBlock>| {
            blocks.into_iter().try_for_each(|block| {
                reports.csv.append(|file| file.write_all(&block.csv))?;
                reports.jsonl.append(|file| file.write_all(&block.compressed_jsonl))?;
                summaries.append(block.summaries);
                reports.html_blocks.write_all(&block.html).with_context(describe_html_error)
            })
        };
        verdicts::read_blocks(connection, ROWS_PER_BLOCK, |blocks| {
            let block_count = BLOCKS_PER_THREAD * rayon::current_num_threads().min(8);
            let read_batch = || match blocks.take(block_count).collect::<Result<Vec<_>, _>>() {
                Ok(batch) if batch.is_empty() => None,
                result => Some(result.map_err(Into::into)),
            };
            run_pipeline(std::iter::from_fn(read_batch), render_blocks, write_blocks)
        })??;
        Ok((reports, summaries))
    }

    /// Replaces the three reports. `data` supplies the aggregates at the top of `report.html`.
    pub fn commit(self, directory: &OutputDirectory, data: &ReportData) -> Result<()> {
        let Self { csv, jsonl, mut html_blocks } = self;
        let write_page = || {
            understudy_storage::replace_file(&directory.get_report_path("report.html"), |file| {
                html::write_page_prefix(data, file)?;
                html_blocks.rewind()?;
                io::copy(&mut html_blocks, file)?;
                file.write_all(html::PAGE_SUFFIX.as_bytes())
            })
        };
        let (page_result, rows_result) = rayon::join(write_page, || csv.commit().and_then(|()| jsonl.commit()));
        Ok(page_result.and(rows_result)?)
    }
}

/// Renders the verdicts in `lines`, which are JSON Lines.
fn render_block(lines: &[u8], rules: &ScoringRules, now: Time) -> Result<RenderedBlock> {
    let text = str::from_utf8(lines).map_err(to_corruption_error)?;
    let rows: Vec<VerdictRow> = text.lines().map(decode_json).collect::<Result<_, _>>()?;
    let mut block =
        RenderedBlock { compressed_jsonl: zstd::bulk::compress(lines, ZSTD_LEVEL)?, ..RenderedBlock::default() };
    block.csv.reserve(lines.len() / 2);
    block.html.reserve(lines.len() / 2);
    csv::write_verdicts(&rows, &mut block.csv)?;
    html::write_data_blocks(&rows, &mut block.html)?;
    rows.iter().for_each(|row| block.summaries.push(VerdictSummary::from_row(row, rules, now)));
    Ok(block)
}
