//! Why an account is throttled, and what is wrong with its wiring.
//!
//! [`Inspector`] reads an account, and changes nothing in it. The analysis itself is pure:
//! [`Window::explain`] takes metrics and settings from anywhere. The [manual](crate::manual::cli)
//! says how each verdict is reached.
//!
//! ```
//! use std::time::Duration;
//!
//! use sideline::diagnose::Inspector;
//! use sideline::sim::{self, Incident};
//!
//! sim::run(async {
//!     let incident = Incident::run(0).await;
//!     let inspector = Inspector::new(&incident.aws.config());
//!     let report = inspector.diagnose(incident.end - Duration::from_secs(86_400), incident.end).await;
//!     assert_eq!(report.suspects()[0].function, incident.culprit.unwrap().function);
//! });
//! ```

// What the analysis is given.
mod limits;
mod series;
mod window;

// What it returns.
mod audit;
mod report;

// The three steps.
mod analysis;
mod read;
mod render;

pub use audit::{Audit, Check, Finding};
pub use limits::{Limits, QueueMapping};
pub use read::inspector::Inspector;
pub use render::html::html;
pub use report::{Cause, Episode, Remedy, Report, Status, Suspect, Wall};
pub use window::{Usage, Window};
