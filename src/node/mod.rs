//! One whole node: the layers above, wired together.

mod core;

pub use self::core::{Core, Exit, Formation, Profile, Tuning};
