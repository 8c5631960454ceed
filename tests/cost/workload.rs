//! The fixed workload that `make cost` runs under valgrind: `cost get|put IN_FLIGHT REQUESTS`.
//!
//! Three whole nodes run on one thread, with seeded randomness and a paused clock. So every run does
//! the same work, and no timer fires while the requests are served.

mod cluster;

use axum::Router;
use axum::body::Body;
use bytes::Bytes;
use clap::{Parser, ValueEnum};
use futures_util::future::join_all;
use http::{Request, StatusCode};
use http_body_util::BodyExt;
use tower::ServiceExt;

const KEYS: usize = 1000;
const VALUE: Bytes = Bytes::from_static(&[b'v'; 200]);

#[derive(Parser)]
struct Workload {
    operation: Operation,
    in_flight: usize,
    requests: usize,
}

#[derive(Clone, Copy, ValueEnum)]
enum Operation {
    Get,
    Put,
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn main() {
    let workload = Workload::parse();
    let preload = Workload {
        operation: Operation::Put,
        in_flight: 1,
        requests: KEYS,
    };

    let cluster = cluster::start().await;
    preload.run(&cluster.router).await;
    workload.run(&cluster.router).await;
}

impl Workload {
    async fn run(&self, router: &Router) {
        let began = tokio::time::Instant::now();
        let clients = (0..self.in_flight).map(|client| async move {
            for number in (client..self.requests).step_by(self.in_flight) {
                self.operation.send(router, number % KEYS).await;
            }
        });
        join_all(clients).await;
        assert!(
            began.elapsed().is_zero(),
            "a request waited for a timer, so background work would be counted"
        );

        // A request ends with its quorum. This lets the last replica finish too.
        tokio::time::sleep(std::time::Duration::from_millis(1)).await;
    }
}

impl Operation {
    /// Checks the answer, since a request that fails is cheap.
    async fn send(self, router: &Router, key: usize) {
        let path = format!("/v1/kv/default/key-{key:06}");
        let request = match self {
            Self::Get => Request::get(path).body(Body::empty()),
            Self::Put => Request::put(path).body(Body::from(VALUE)),
        };

        let response = router.clone().oneshot(request.unwrap()).await.unwrap();
        let status = response.status();
        let body = response.into_body().collect().await.unwrap().to_bytes();
        match self {
            Self::Get => assert_eq!((status, body), (StatusCode::OK, VALUE)),
            Self::Put => assert_eq!(status, StatusCode::NO_CONTENT, "{body:?}"),
        }
    }
}
