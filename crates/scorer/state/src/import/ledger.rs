//! Imports a gate's ledger export: its applied writes, approvals, demotions and tool statistics.

use std::collections::HashSet;
use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytes;
use understudy_core::evidence::{ActorClass, EvidenceSource, ObservedAction};
use understudy_core::ledger::{GateWrite, LedgerEntry, LedgerSummary};
use understudy_core::promotion::Demotion;
use understudy_storage::DirectoryLock;

use crate::annotations::{read_demotions, resolve_cluster_aliases};
use crate::database::actions::ActorBasis;
use crate::database::summary_tables;
use crate::metadata::StateMetadata;
use crate::output_directory::OutputDirectory;
use crate::store::FactStore;

/// Reads a gate's complete export. A corrupt line is an error, because it could be a rejection or a demotion.
pub fn read_ledger(export: impl Read) -> Result<LedgerSummary> {
    let mut parse_result = Ok(());
    let lines = (1..).zip(BufReader::new(DecodeReaderBytes::new(export)).lines());
    let lines = lines.filter(|(_, text)| !text.as_ref().is_ok_and(|text| text.trim().is_empty()));
    let summary = LedgerSummary::from_entries(lines.map_while(|(line_number, text)| {
        let line = text.map_err(Into::into).and_then(|text| parse_ledger_line(&text));
        line.with_context(|| format!("line {line_number} is not from `gate export`"))
            .map_err(|error| parse_result = Err(error))
            .ok()
    }));
    parse_result.map(|()| summary)
}

fn parse_ledger_line(text: &str) -> Result<LedgerEntry> {
    let line: LedgerEntry = serde_json::from_str(text)?;
    ensure!(
        line.v <= LedgerEntry::VERSION,
        "it has format version {}, from a newer release; upgrade this program",
        line.v
    );
    Ok(line)
}

/// Stores `summaries`, one for each gate. Approvals, demotions and writes that are already stored are skipped. Unless
/// `summaries` is empty, the tool statistics are replaced.
pub fn add_ledgers(
    store: &mut FactStore,
    metadata: &mut StateMetadata,
    summaries: Vec<LedgerSummary>,
    directory: &OutputDirectory,
    lock: &DirectoryLock,
) -> Result<()> {
    if !summaries.is_empty() {
        metadata.tools.clear();
    }
    for LedgerSummary { approvals, mut demotions, writes, tools } in summaries {
        let stored_demotions = read_demotions(directory, &metadata.settings.incidents)?;
        let stored_keys: HashSet<_> = stored_demotions.iter().map(Demotion::get_key).collect();
        resolve_cluster_aliases(&mut demotions, &metadata.settings.incidents);
        demotions.retain(|demotion| !stored_keys.contains(&demotion.get_key()));
        directory.append_log(lock, OutputDirectory::DEMOTION_LOG, &demotions)?;
        summary_tables::add_approvals(store.get_connection(), &approvals)?;
        for write in &writes {
            store.add_reported_actions(&write.cluster, [(to_observed_action(write), ActorBasis::Fixed)])?;
        }
        metadata.tools.extend(tools);
    }
    Ok(())
}

fn to_observed_action(GateWrite { id, action, not_before, at, .. }: &GateWrite) -> ObservedAction {
    let write =
        ObservedAction::new(*at, action.clone(), "the gate", ActorClass::Gate, EvidenceSource::Ledger, id.clone());
    ObservedAction { not_before: Some(*not_before), ..write }
}
