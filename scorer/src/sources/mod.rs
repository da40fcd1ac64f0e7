//! Implements the subcommands that produce evidence: on-call's notes and exports from a forge.

mod export;
mod note;

use anyhow::Result;

#[derive(clap::Subcommand)]
pub enum SourceCommand {
    Note(note::NoteArgs),
    /// Fetch evidence from an external system
    #[command(subcommand)]
    Export(ExportCommand),
}

#[derive(clap::Subcommand)]
pub enum ExportCommand {
    Prs(export::ExportArgs),
}

pub fn run_source_command(command: SourceCommand) -> Result<()> {
    match command {
        SourceCommand::Note(args) => note::run_note_command(args),
        SourceCommand::Export(ExportCommand::Prs(args)) => export::run_export_command(args),
    }
}
