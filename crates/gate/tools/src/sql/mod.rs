//! A tool that runs one parameterized SQL statement. The statement always runs in a transaction on the live database,
//! which is rolled back unless its effects match the approved plan.

mod database;
mod effects;
mod postgres;
mod snapshot;
mod sqlite;
mod sqlite_value;
mod statement;
mod tool;

pub use tool::SqlTool;
