//! What the errors of batches and of the command line claim.

use std::io::{Read, Write};
use std::net::TcpListener;

use ringkv::internal::{BatchOp, KeyOp, Outcome, Request, Response};
use ringkv::{Applied, Code, Options};

use crate::common::{Cluster, ringkv, run};

#[test]
fn a_write_that_a_gateway_fails_may_have_taken_effect() {
    let gateway = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", gateway.local_addr().unwrap());
    let serving = std::thread::spawn(move || {
        let (mut stream, _) = gateway.accept().unwrap();
        assert!(stream.read(&mut [0; 4096]).unwrap() > 0);
        let response = b"HTTP/1.1 504 Gateway Timeout\r\nContent-Length: 0\r\n\r\n";
        stream.write_all(response).unwrap();
        let _ = stream.read_to_end(&mut Vec::new());
    });
    run(ringkv().args(["add", "k", "1", "--url", &url]))
        .exits(3)
        .says("it may have taken effect");
    serving.join().unwrap();
}

#[test]
fn reads_of_parts_count_toward_the_bound_of_a_batch() {
    const LENGTH: usize = 12 << 20;
    let cluster = Cluster::start(1, "fjall");
    cluster[0].put("large", vec![0; LENGTH]).is(204);

    let part = BatchOp {
        key: "large".into(),
        op: KeyOp::GetPart {
            offset: 0,
            length: LENGTH as u64,
        },
        ttl: None,
    };
    let batch = Request::Batch {
        namespace: "default".into(),
        ops: vec![part; 4],
        options: Options::default(),
    };
    let body = rmp_serde::to_vec_named(&batch).unwrap();
    let answer = cluster[0].send("POST", "/v1/native", &[], &body).is(200);

    let Response::Batch(outcomes) = rmp_serde::from_slice(&answer.body).unwrap() else {
        panic!("a batch is answered by a batch");
    };
    let refusal = |outcome: Outcome| {
        outcome
            .into_result()
            .err()
            .map(|error| (error.code, error.applied))
    };
    let refusals = Vec::from_iter(outcomes.into_iter().map(refusal));
    assert_eq!(
        refusals,
        [None, None, None, Some((Code::TooLarge, Applied::No))]
    );
}
