use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use rand::SeedableRng;
use rand::rngs::SmallRng;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::time::{Instant, sleep, sleep_until};

use super::driver::{Pace, Run};
use super::http::{Connection, Endpoint};
use super::report::Report;
use super::session::{Outcome, Session};
use super::workload::{Distribution, Mix, Operation, SKEW, Workload};
use crate::{Code, Error, Quorum};

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn keys_and_mixes_have_their_frequencies() {
    const DRAWS: u64 = 100_000;
    let mut rng = SmallRng::seed_from_u64(1);
    for (mix, reads, distribution, skew, keys) in [
        (Mix::A, 0.5, Distribution::Zipfian, SKEW, 20),
        (Mix::B, 0.95, Distribution::Uniform, 0.0, 20),
        (Mix::C, 1.0, Distribution::Zipfian, SKEW, 1),
    ] {
        let workload = Workload::new(mix, distribution, keys, 7);
        let drawn = Vec::from_iter((0..DRAWS).map(|number| workload.operation(number, &mut rng)));
        let assert_share = |count: usize, expected: f64| {
            let deviation = (expected * (1.0 - expected) / DRAWS as f64).sqrt();
            assert!(
                (count as f64 / DRAWS as f64 - expected).abs() <= 4.0 * deviation,
                "{count}, {expected}"
            );
        };
        assert_share(
            drawn
                .iter()
                .filter(|operation| operation.value.is_none())
                .count(),
            reads,
        );
        let weight = |key: u64| (key as f64 + 1.0).powf(-skew);
        for key in 0..keys {
            let count = drawn
                .iter()
                .filter(|operation| operation.key == key)
                .count();
            assert_share(count, weight(key) / (0..keys).map(weight).sum::<f64>());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_stall_counts_against_every_request_that_was_due_in_it() {
    let unpaced = stalled_for_a_second(None).await;
    assert!(unpaced.all.p999_ms < 2.0 && unpaced.all.max_ms >= 1000.0);

    let paced = stalled_for_a_second(Some(1000)).await;
    assert_eq!((paced.all.requests, paced.verdict()), (10_000, Ok(())));
    assert!(paced.all.p50_ms < 3.0 && paced.all.p99_ms > 900.0);
    assert!(paced.timeline.iter().all(|step| step.requests == 1000));
    assert!(paced.timeline[0].max_ms < 3.0 && paced.timeline[2].max_ms >= 1000.0);
    assert!(paced.successes[2] < 10 && paced.successes[3] > 1900);
    assert_eq!(paced.successes.iter().sum::<u64>(), 10_000);
}

#[tokio::test(start_paused = true)]
async fn a_rate_that_cannot_be_kept_is_a_failure() {
    let report = stalled_for_a_second(Some(8000)).await;
    assert_eq!(report.all.requests + report.unsent, 80_000);
    assert!(report.all.per_second <= 4000.0 && report.seconds < 13.0);
    assert!(report.verdict().unwrap_err().contains("never sent"));
}

#[tokio::test(start_paused = true)]
async fn a_load_writes_every_key_once_and_gives_up_on_a_dead_cluster() {
    let load = |keys| {
        let workload = Workload::new(Mix::Load, Distribution::Zipfian, keys, 1);
        Run::new(
            workload,
            Pace {
                rate: None,
                requests: Some(keys),
                duration: None,
            },
            SECOND,
        )
    };
    let written = Arc::new(parking_lot::Mutex::new(BTreeSet::new()));
    let keys = written.clone();
    let store = Fake(move |operation: Operation| {
        assert!(operation.value.is_some() && keys.lock().insert(operation.key));
        async { Ok(Outcome::Done) }
    });
    assert_eq!(load(100).drive(vec![store; 7]).await.verdict(), Ok(()));
    assert_eq!(*written.lock(), (0..100).collect());

    let report = load(1 << 40)
        .drive(vec![Fake(|_| std::future::pending()); 8])
        .await;
    assert_eq!(
        (report.all.failed, report.all.per_second),
        (report.all.requests, 0.0)
    );
    assert!(
        report
            .verdict()
            .unwrap_err()
            .contains("no answer within 10s")
    );
}

#[tokio::test]
async fn http_answers_are_told_apart_and_a_lost_connection_is_reopened() {
    let answer = |status: u16, body: &str| {
        format!(
            "HTTP/1.1 {status} X\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        )
    };
    let problem = |code: &str| {
        format!(r#"{{"title": "", "status": 404, "code": "{code}", "detail": "why"}}"#)
    };
    let script = [
        (answer(200, &"x".repeat(300_000)), Ok(Outcome::Done)),
        (answer(300, "{}"), Ok(Outcome::Siblings)),
        (answer(404, &problem("key_not_found")), Ok(Outcome::Missing)),
        (
            answer(404, &problem("unknown_namespace")),
            Err(Code::UnknownNamespace),
        ),
        (answer(404, "<html>"), Err(Code::Other)),
        ("SSH-2.0\r\n".into(), Err(Code::Unavailable)),
        ("HTTP/1.1 204 X\r\n\r\n".into(), Ok(Outcome::Done)),
    ];
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let serve = async {
        let expected =
            format!("GET /k7?r=all HTTP/1.1\r\nhost: {address}\r\nauthorization: Bearer t\r\n\r\n");
        for answers in [&script[..6], &script[6..]] {
            let (mut stream, _) = listener.accept().await.unwrap();
            for (answer, _) in answers {
                let mut request = vec![0; expected.len()];
                stream.read_exact(&mut request).await.unwrap();
                assert_eq!(request, expected.as_bytes());
                stream.write_all(answer.as_bytes()).await.unwrap();
            }
        }
    };
    let ask = async {
        let template =
            http::Request::get(format!("http://{address}/k")).header("authorization", "Bearer t");
        let endpoint = Endpoint::new(
            &template.body(()).unwrap(),
            Mix::A,
            Some(Quorum::All.into()),
            None,
        );
        let mut connection = Connection::open(Arc::new(endpoint)).await.unwrap();
        for (_, expected) in &script {
            let result = connection
                .execute(Operation {
                    key: 7,
                    value: None,
                })
                .await;
            assert_eq!(result.map_err(|error| error.code), *expected);
        }
    };
    tokio::join!(serve, ask);
}

#[derive(Clone)]
struct Fake<F>(F);

impl<F, A> Session for Fake<F>
where
    F: FnMut(Operation) -> A + Send + 'static,
    A: Future<Output = Result<Outcome, Error>> + Send,
{
    async fn execute(&mut self, operation: Operation) -> Result<Outcome, Error> {
        self.0(operation).await
    }
}

/// Ten seconds of four workers, on a store that takes a millisecond and stands still in the third
/// second.
async fn stalled_for_a_second(rate: Option<u32>) -> Report {
    let stall = Instant::now() + 2 * SECOND..Instant::now() + 3 * SECOND;
    let store = Fake(move |_| {
        let resume = if stall.contains(&Instant::now()) {
            stall.end
        } else {
            Instant::now()
        };
        async move {
            sleep_until(resume).await;
            sleep(Duration::from_millis(1)).await;
            Ok(Outcome::Done)
        }
    });
    let pace = Pace {
        rate,
        requests: None,
        duration: Some(10 * SECOND),
    };
    Run::new(
        Workload::new(Mix::A, Distribution::Uniform, 10, 1),
        pace,
        SECOND,
    )
    .drive(vec![store; 4])
    .await
}
