//! Pub/sub across the cluster. Nothing is stored, and a message arrives at most once.
//!
//! A subscription is known only to its own node. A publisher's node sends each message to every member, and waits
//! for their replies before the publisher may send the next. That keeps each publisher's messages in order, and
//! gives the number of receivers. If it gives up on a member, it begins a new *series*, and the member drops
//! what comes late from an earlier one.
//!
//! | File | Job |
//! |---|---|
//! | `mailbox` | The messages that wait for one subscriber, within a bound |
//! | `subscriptions` | Who on this node listens to what |
//! | `hub` | Publishing and counting on all nodes |
//! | `expiries` | The notifications of expiry |

mod expiries;
mod hub;
mod mailbox;
mod subscriptions;

pub use hub::Channels;
pub use mailbox::Delivery;
pub use subscriptions::Subscriber;
