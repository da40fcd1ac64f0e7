//! Reads the inputs of `scorer score` into the fact store: runners' output, evidence and gates' ledgers.

mod cursor;
mod evidence;
mod incident_batch;
mod input_path;
mod ledger;
mod lenient_record;
mod shadow;
mod standalone_log;
mod watcher;

pub use evidence::read_evidence;
pub use input_path::InputPath;
pub use ledger::{add_ledgers, read_ledger};
pub use shadow::read_shadow_inputs;
