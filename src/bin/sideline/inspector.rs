//! An inspector that shows its progress, for `diagnose` and `check`.

use aws_config::SdkConfig;
use sideline::diagnose::Inspector;

use crate::exit::Failure;
use crate::output::progress_bar;

pub fn with_progress(config: &SdkConfig) -> Result<Inspector, Failure> {
    let bar = progress_bar("{spinner} Reading {msg:22} {bar:30} {pos}/{len}")?;
    Ok(Inspector::new(config).on_progress(move |what, done, all| {
        bar.set_message(what.to_owned());
        bar.set_length(all as u64);
        bar.set_position(done as u64);
    }))
}
