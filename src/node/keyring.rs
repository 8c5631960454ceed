//! A running node's secrets. It takes the steps of a rotation, on disk first and then on the network.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::Mutex;

use super::blocking::blocking;
use super::credentials::Credentials;
use crate::api::AdminSecrets;
use crate::cluster::SecretKeeper;
use crate::protocol::Rotation;
use crate::quic::Secret;
use crate::transport::RotationStep;
use crate::transport::quic::QuicNetwork;
use crate::{Code, Error};

const GRACE_CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Keyring {
    dir: PathBuf,
    credentials: Mutex<Credentials>,
    network: Arc<QuicNetwork>,
    admin_secrets: AdminSecrets,
}

impl Keyring {
    pub fn new(dir: PathBuf, credentials: Credentials, network: Arc<QuicNetwork>) -> Arc<Self> {
        Arc::new(Self {
            dir,
            admin_secrets: AdminSecrets::new(credentials.secrets().trusted),
            credentials: credentials.into(),
            network,
        })
    }

    pub fn admin_secrets(&self) -> AdminSecrets {
        self.admin_secrets.clone()
    }

    pub async fn end_graces_forever(self: Arc<Self>) {
        loop {
            tokio::time::sleep(GRACE_CHECK_INTERVAL).await;
            let mut credentials = self.credentials.lock().await;
            let Some(next) = credentials.after_grace() else {
                continue;
            };
            match self.install(next, &mut credentials).await {
                Ok(()) => {
                    tracing::info!("QUIC clients are now shown the certificate of the new secret")
                }
                Err(error) => {
                    tracing::error!("cannot end the grace of the old certificate: {error}")
                }
            }
        }
    }

    async fn step(&self, step: RotationStep, rotation: Rotation) -> Result<(), Error> {
        let secret = Secret::new(&rotation.secret)
            .map_err(|cause| Error::new(Code::BadRequest, cause.to_string()))?;
        let mut credentials = self.credentials.lock().await;
        let next = credentials.after(step, secret, rotation.grace)?;
        if step == RotationStep::Check {
            return Ok(());
        }
        self.install(next, &mut credentials).await?;
        tracing::info!(?step, "took a step in rotating the cluster secret");
        match step {
            RotationStep::Check | RotationStep::Trust => {}
            RotationStep::Switch => self.network.redial(),
            RotationStep::Finish => self.network.drop_distrusted_peers().await,
        }
        Ok(())
    }

    async fn install(&self, next: Credentials, in_use: &mut Credentials) -> Result<(), Error> {
        let failed = |cause: String| Error::new(Code::Internal, cause);
        let (stored, dir) = (next.clone(), self.dir.clone());
        blocking(move || stored.store(&dir))
            .await
            .map_err(|it| failed(it.to_string()))?;

        let secrets = next.secrets();
        self.network
            .use_secrets(&secrets)
            .map_err(|it| failed(it.to_string()))?;
        self.admin_secrets.replace(secrets.trusted);
        *in_use = next;
        Ok(())
    }
}

impl SecretKeeper for Arc<Keyring> {
    fn is_rotating(&self) -> bool {
        self.admin_secrets.count() > 1
    }

    fn take_step(
        &self,
        step: RotationStep,
        rotation: Rotation,
    ) -> BoxFuture<'_, Result<(), Error>> {
        // In a task of its own, so that a caller who goes away cannot leave the disk ahead of the network.
        let keyring = self.clone();
        let task = tokio::spawn(async move { keyring.step(step, rotation).await });
        Box::pin(async {
            task.await
                .map_err(|it| Error::new(Code::Internal, it.to_string()))?
        })
    }
}
