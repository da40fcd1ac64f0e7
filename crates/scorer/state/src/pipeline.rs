//! Overlaps computation on the thread pool with I/O on the calling thread, which owns the database connection.

use anyhow::Result;

/// Runs `compute` on the thread pool while the calling thread runs `transfer`.
pub fn run_concurrently<C: Send, T>(compute: impl FnOnce() -> C + Send, transfer: impl FnOnce() -> T) -> (C, T) {
    let mut computed = None;
    let transferred = rayon::in_place_scope(|scope| {
        scope.spawn(|_| computed = Some(compute()));
        transfer()
    });
    (computed.expect("the scope waits for `compute`"), transferred)
}

/// Passes each batch of `inputs` through `process` to `write`, in order. While one batch is processed, the previous one
/// is written and the next one is read, so at most three are in memory.
pub fn run_pipeline<I: Send, O: Send>(
    mut inputs: impl Iterator<Item = Result<I>>,
    mut process: impl FnMut(I) -> Result<O> + Send,
    mut write: impl FnMut(O) -> Result<()>,
) -> Result<()> {
    let (mut input, mut output) = (inputs.next().transpose()?, None);
    while let Some(batch) = input {
        let (processed, next_input) = run_concurrently(
            || process(batch),
            || output.take().map_or(Ok(()), &mut write).and_then(|()| inputs.next().transpose()),
        );
        (input, output) = (next_input?, Some(processed?));
    }
    output.map_or(Ok(()), write)
}
