//! The connections that peers have dialed, which must end when the secret that they proved is given up.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use quinn::Connection;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::ClientCertVerifier;
use tokio::time::timeout;

use crate::quic::session;

/// A member has dialed anew by then, and closes its old connection itself once its calls are answered.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);
const REASON: &str = "the cluster secret has been rotated";

#[derive(Default)]
pub struct Callers(Mutex<State>);

#[derive(Default)]
struct State {
    open: Vec<Connection>,
    /// `None` until the secrets change for the first time.
    verifier: Option<Arc<dyn ClientCertVerifier>>,
}

impl Callers {
    pub fn judge_by(&self, verifier: Arc<dyn ClientCertVerifier>) {
        self.0.lock().verifier = Some(verifier);
    }

    /// Its handshake may have begun before the secrets changed.
    pub fn admit(&self, connection: &Connection) -> bool {
        let mut state = self.0.lock();
        if state.distrusts(connection) {
            session::close(connection, REASON);
            return false;
        }
        state.open.push(connection.clone());
        true
    }

    pub fn forget(&self, connection: &Connection) {
        let id = connection.stable_id();
        self.0.lock().open.retain(|it| it.stable_id() != id);
    }

    pub async fn drop_distrusted(&self) {
        let distrusted = {
            let state = self.0.lock();
            Vec::from_iter(state.open.iter().filter(|it| state.distrusts(it)).cloned())
        };
        let _ = timeout(
            DRAIN_TIMEOUT,
            join_all(distrusted.iter().map(Connection::closed)),
        )
        .await;
        for connection in &distrusted {
            session::close(connection, REASON);
        }
    }
}

impl State {
    /// One with no certificate at all is turned away when it greets.
    fn distrusts(&self, connection: &Connection) -> bool {
        let chain = connection
            .peer_identity()
            .and_then(|it| it.downcast::<Vec<CertificateDer>>().ok());
        let Some((verifier, certificate)) = self
            .verifier
            .as_ref()
            .zip(chain.as_ref().and_then(|it| it.first()))
        else {
            return false;
        };
        verifier
            .verify_client_cert(certificate, &[], UnixTime::now())
            .is_err()
    }
}
