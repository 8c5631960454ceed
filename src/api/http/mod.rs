//! The HTTP API: a thin translation to [`Request`](crate::protocol::Request).
//!
//! One table, in `routes`, lists every operation with its parameters, its responses and its
//! handler. Routing, the check of parameters and the OpenAPI description all come from that table,
//! so they cannot disagree. A request such as `PUT /v1/kv/default/cart?w=all` takes these steps:
//!
//! 1. `route_table` finds its operation, and `auth` authenticates the caller.
//! 2. `target` decodes the path and the query. An unknown parameter is an error.
//! 3. `body` receives the body, within the listener's budget of memory.
//! 4. The handler (here `values::put`) gets all that as a `Call`, and sends the node a request.
//! 5. `responses` encodes the result, or `problem` the error.
//! 6. `delivery` counts the response until the client has read it.
//!
//! | Files | Job |
//! |---|---|
//! | `listener`, `capped_reader` | Connections over TCP |
//! | `server`, `delivery` | The steps above |
//! | `auth`, `body`, `overload` | Who is let in, and how much |
//! | `routes`, `route_table`, `operation`, `parameters`, `openapi` | The table and its uses |
//! | `call`, `target`, `conditions` | A request, as handlers read it |
//! | `values`, `large`, `collections`, `sequences`, `transactions`, `batch`, `waiting`, `feed`, `queries` | The handlers for data |
//! | `namespaces`, `cluster`, `operator` | The handlers for administration |
//! | `dashboard` | The dashboard's files, which are in the folder of that name |
//! | `cas`, `responses`, `problem`, `error` | Steps that handlers share |
//! | [`wire`] | Header names and JSON bodies, shared with the command line |

mod auth;
mod batch;
mod body;
mod call;
mod capped_reader;
mod cas;
mod cluster;
mod collections;
mod conditions;
mod dashboard;
mod delivery;
mod error;
mod feed;
mod large;
mod listener;
mod namespaces;
mod openapi;
mod operation;
mod operator;
mod overload;
mod parameters;
mod problem;
mod queries;
mod responses;
mod route_table;
mod routes;
mod sequences;
mod server;
mod target;
mod transactions;
mod values;
mod waiting;
pub mod wire;

pub use listener::{PROTOCOLS, serve};
pub use server::router;
