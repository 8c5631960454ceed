//! A deterministic simulator that runs whole ringkv nodes under faults.
//!
//! A run is a [`Script`], written by a user or drawn from a seed. `play` acts it out on the virtual
//! machines of `world`, and keeps the clients' `history`. `check` then holds that history and the
//! disks to the promises. The same script always gives the same run.

mod dice;
mod violation;

mod script;
mod world;

mod deed;
mod history;

mod check;

mod draw;
mod play;

mod run;

mod quorums;
mod report;
mod shrink;
mod sweep;

pub mod cli;

pub use draw::draw;
pub use run::Run;
pub use script::{Script, ScriptError};

/// For judging the history of a real cluster's clients.
pub mod judge {
    pub use crate::check::{Agreed, Evidence, answers, outcome};
    pub use crate::deed::{Deed, Task, Told, Trade};
    pub use crate::dice::Dice;
    pub use crate::history::{History, Kind, Moment, Op, Outcome};
    pub use crate::script::Settings;
    pub use crate::violation::Violation;
    pub use crate::world::{Tag, Unanswered};
}
