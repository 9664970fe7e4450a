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

mod chart;
mod episodes;
mod explain;
mod html;
mod read;
mod remedy;
mod report;
mod text;
mod window;
mod wiring;

pub use html::html;
pub use read::Inspector;
pub use report::{Cause, Episode, Remedy, Report, Status, Suspect, Wall};
pub use window::{Limits, QueueMapping, Usage, Window};
pub use wiring::{Audit, Check, Finding};
