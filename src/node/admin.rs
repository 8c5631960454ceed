//! Lists and changes the namespaces, indexes, Lua libraries and tokens in the cluster config.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::cluster::{Cluster, ConfigProposer, require_level_2, upgrade_obstacles};
use crate::config::{ClusterConfig, Namespace, TokenHash};
use crate::protocol::{
    Changes, IndexDefinition, Library, NamespaceSettings, NewToken, StoredToken, Token,
};
use crate::repair::Repair;
use crate::{Code, Error};

pub(super) struct Admin {
    cluster: Arc<Cluster>,
    repair: Arc<Repair>,
}

impl Admin {
    pub fn new(cluster: &Arc<Cluster>, repair: &Arc<Repair>) -> Self {
        Self {
            cluster: cluster.clone(),
            repair: repair.clone(),
        }
    }

    pub fn namespaces(&self) -> Result<BTreeMap<String, NamespaceSettings>, Error> {
        let view = self.cluster.member()?;
        let settings = view
            .namespaces
            .iter()
            .map(|(name, namespace)| (name.clone(), namespace.settings(view.latest_rings())));
        Ok(settings.collect())
    }

    pub fn namespace(&self, name: &str) -> Result<NamespaceSettings, Error> {
        let view = self.cluster.member()?;
        Ok(view.find_namespace(name)?.settings(view.latest_rings()))
    }

    /// Creates or changes a namespace, and returns all its settings.
    pub async fn put_namespace(
        &self,
        name: &str,
        settings: &NamespaceSettings,
    ) -> Result<NamespaceSettings, Error> {
        let view = self.cluster.member()?;
        let changes_n = |old: &Namespace| settings.n.is_some_and(|n| n != old.n);
        let is_new_feature = settings.transactions == Some(true)
            || matches!(settings.changes, Some(Changes::KeptFor(_)))
            || settings.regions.as_ref().is_some_and(|it| !it.is_empty())
            || settings.regional_r.or(settings.regional_w).is_some()
            || view.namespaces.get(name).is_some_and(changes_n);
        if is_new_feature
            && view.level.is_first()
            && let Some(obstacles) = upgrade_obstacles(&self.cluster, &view).await
        {
            let detail = format!(
                "`transactions`, `changes`, regions and a change of `n` need level 2: {obstacles}"
            );
            return Err(Error::new(Code::Refused, detail));
        }
        let config = self
            .change_config(|config| config.put_namespace(name, settings))
            .await?;
        // It may have been dropped since.
        let namespace = config.find_namespace(name).map_err(Error::maybe_applied)?;
        Ok(namespace.settings(config.latest_rings()))
    }

    /// Drops a namespace, and returns the settings that it had.
    pub async fn drop_namespace(&self, name: &str) -> Result<NamespaceSettings, Error> {
        let view = self.cluster.member()?;
        let namespace = *view.find_namespace(name)?;
        self.change_config(|config| config.drop_namespace(namespace.id))
            .await?;
        Ok(namespace.settings(view.latest_rings()))
    }

    pub async fn create_index(
        &self,
        namespace: &str,
        name: &str,
        definition: &IndexDefinition,
    ) -> Result<(), Error> {
        let view = self.cluster.member()?;
        require_level_2(&self.cluster, &view, "an index").await?;
        // Applications create their indexes at every start, which must not cost a config epoch.
        let present = view.index(view.find_namespace(namespace)?.id, name);
        if present.is_none_or(|it| it.definition != *definition) {
            self.change_config(|config| config.create_index(namespace, name, definition))
                .await?;
        }
        Ok(())
    }

    pub async fn drop_index(&self, namespace: &str, name: &str) -> Result<(), Error> {
        let view = self.cluster.member()?;
        view.find_index(view.find_namespace(namespace)?.id, name)?;
        self.change_config(|config| config.drop_index(namespace, name))
            .await?;
        Ok(())
    }

    pub fn libraries(&self) -> Result<BTreeMap<String, Library>, Error> {
        let view = self.cluster.member()?;
        let all = view.libraries.iter();
        Ok(all
            .map(|(name, it)| (name.clone(), Library::clone(it)))
            .collect())
    }

    /// Stores a library, or with `None` deletes it. Returns how many libraries there are then.
    pub async fn put_library(&self, name: &str, library: Option<Library>) -> Result<i64, Error> {
        // Applications load their libraries at every start, which must not cost a config epoch.
        let libraries = self.cluster.member()?.libraries.clone();
        if libraries.get(name).map(Arc::as_ref) == library.as_ref() {
            return Ok(libraries.len() as i64);
        }

        let config = self
            .change_config(|config| config.put_library(name, library.as_ref()))
            .await?;
        Ok(config.libraries.len() as i64)
    }

    pub fn tokens(&self) -> Result<Vec<Token>, Error> {
        Ok(tokens_by_name(&self.cluster.member()?.config))
    }

    pub fn stored_tokens(&self) -> Result<Vec<StoredToken>, Error> {
        let stored = |(hash, about): (&TokenHash, &Arc<Token>)| StoredToken {
            hash: hash.0,
            about: Token::clone(about),
        };
        Ok(self.cluster.member()?.tokens.iter().map(stored).collect())
    }

    /// Returns all the tokens that there are then.
    pub async fn restore_tokens(&self, tokens: &[StoredToken]) -> Result<Vec<Token>, Error> {
        let add_all = |config: &mut ClusterConfig| {
            let add = |it: &StoredToken| config.add_token(TokenHash(it.hash), &it.about);
            tokens.iter().try_for_each(add)
        };
        let config = self.change_config(add_all).await?;
        tracing::info!(count = tokens.len(), "tokens were restored");
        Ok(tokens_by_name(&config))
    }

    /// Draws a token of 256 bits. The cluster stores only its hash.
    pub async fn create_token(&self, about: Token) -> Result<NewToken, Error> {
        let mut token = "rkv_".to_owned();
        for _ in 0..4 {
            token += &format!("{:016x}", self.cluster.env().random());
        }

        self.change_config(|config| config.add_token(TokenHash::of(&token), &about))
            .await?;
        tracing::info!(name = about.name, "a token was created");
        Ok(NewToken { token, about })
    }

    /// Revokes a token, and returns those that are left.
    pub async fn revoke_token(&self, name: &str) -> Result<Vec<Token>, Error> {
        let hash = self.cluster.member()?.find_token(name)?;
        let revoke = |config: &mut ClusterConfig| {
            config.tokens.remove(&hash);
            Ok(())
        };
        let config = self.change_config(revoke).await?;
        tracing::info!(name, "a token was revoked");
        Ok(tokens_by_name(&config))
    }

    /// Has the members agree on an edit. Returns the new config once every node that is up has it,
    /// so that the client's next request can go to any of them.
    pub async fn change_config(
        &self,
        edit: impl Fn(&mut ClusterConfig) -> Result<(), Error>,
    ) -> Result<Arc<ClusterConfig>, Error> {
        let view = ConfigProposer::new(&self.cluster).propose(edit).await?;
        // A peer fetches the caller's config before it answers with its report.
        self.repair.reports(&view).await;
        Ok(view.config.clone())
    }
}

fn tokens_by_name(config: &ClusterConfig) -> Vec<Token> {
    let mut tokens: Vec<Token> = config
        .tokens
        .values()
        .map(|token| Token::clone(token))
        .collect();
    tokens.sort_by(|a, b| a.name.cmp(&b.name));
    tokens
}
