//! Integration tests of the engine, with mock tools and a mock runner.

mod at_most_once;
mod decisions;
mod fixture;
mod limits;
mod promotion;
mod routing;
