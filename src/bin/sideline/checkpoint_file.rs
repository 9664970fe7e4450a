//! Keeps a stream's redrive checkpoint in a file. Errors name the file.

use std::path::Path;

use sideline::Checkpoint;

use crate::exit::Failure;

/// A file that does not exist yet gives an empty checkpoint.
pub fn load(file: &Path) -> Result<Checkpoint, Failure> {
    naming(file, || {
        if !file.try_exists()? {
            return Ok(Checkpoint::new());
        }
        Ok(serde_json::from_slice(&std::fs::read(file)?)?)
    })
}

/// Replaces the file in one step.
pub fn save(file: &Path, checkpoint: &Checkpoint) -> Result<(), Failure> {
    naming(file, || {
        let temporary = file.with_added_extension("new");
        std::fs::write(&temporary, serde_json::to_vec(checkpoint)?)?;
        Ok(std::fs::rename(temporary, file)?)
    })
}

/// Puts the file's path in front of any error from `access`.
fn naming<T>(file: &Path, access: impl FnOnce() -> Result<T, Failure>) -> Result<T, Failure> {
    access().map_err(|error| format!("{}: {error}", file.display()).into())
}
