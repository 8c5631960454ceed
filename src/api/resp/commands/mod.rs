//! The handlers of the commands. None of them knows the command table.
//!
//! Most take a session and their arguments, and send requests. Many commands on strings and expiry
//! are instead pure functions of a [`slot::Slot`], a local copy of one string. [`slot_requests`]
//! reads the slot, applies the function, and writes the result back as one conditional write. That
//! lets the commands on a hash's fields reuse them.
//!
//! | Family | Files |
//! |---|---|
//! | Connection and server | [`client`] with [`client_list`], [`server`], [`info`], [`databases`], [`watch`] |
//! | Keys of any type | [`keys`], [`expiry`], [`scan`], [`whole_key`], [`key_size`], [`sort`] |
//! | Strings | [`strings`] with [`decimal`], [`set`], [`large_strings`], [`multi_key`], [`bits`], [`bitfield`], [`lcs`], [`hyperloglog`] |
//! | Hashes and sets | [`hashes`], [`hash_fields`], [`sets`], [`random`] |
//! | Scans of one collection | [`scan`] with [`element_pages`] and [`element_walk`] |
//! | Counts of elements and keys | [`lengths`] |
//! | Lists | [`lists`] |
//! | Sorted sets | [`sorted_sets`], [`sorted_set_ranges`], [`sorted_set_algebra`] |
//! | Waiting for an item | [`blocking_pops`] |
//! | Streams, and pub/sub | [`streams`], [`pubsub`] |
//! | From one key to another | [`moves`] and [`rename`] with [`move_lock`], [`destination`] |
//! | Moving in from Redis | [`restore`] with [`rdb`] |
//! | Scripts | [`scripts`], [`functions`], [`lua`] |

pub mod bitfield;
pub mod bits;
pub mod blocking_pops;
pub mod client;
mod client_list;
pub mod databases;
mod decimal;
mod destination;
mod element_pages;
mod element_walk;
pub mod expiry;
pub mod functions;
pub mod hash_fields;
pub mod hashes;
pub mod hyperloglog;
pub mod info;
pub mod key_size;
pub mod keys;
mod large_strings;
pub mod lcs;
pub mod lengths;
pub mod lists;
mod lua;
pub mod move_lock;
pub mod moves;
pub mod multi_key;
pub mod pubsub;
mod random;
pub mod rdb;
pub mod rename;
pub mod restore;
pub mod scan;
pub mod scripts;
pub mod server;
pub mod set;
pub mod sets;
mod slot;
pub mod slot_requests;
pub mod sort;
pub mod sorted_set_algebra;
pub mod sorted_set_ranges;
pub mod sorted_sets;
pub mod streams;
pub mod strings;
pub mod watch;
mod whole_key;

pub use decimal::is_number;
pub use lua::{Invocation, Server as ScriptServer, Writes};
pub use slot::SlotCommand;
