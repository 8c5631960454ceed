//! Restores the definitions of indexes. The nodes build them again.

use crate::cli::output::say;
use crate::cli::transfer::target::IfPresent;
use crate::{Client, Code, Error, IndexDefinition};

pub struct BackedUpIndex {
    pub namespace: String,
    pub name: String,
    pub definition: IndexDefinition,
}

/// Returns how many it created.
pub async fn put_indexes(
    client: &Client,
    indexes: Vec<BackedUpIndex>,
    if_present: IfPresent,
) -> Result<u64, Error> {
    let mut created = 0;
    for index in indexes {
        match put_index(&client.namespace(&index.namespace), &index, if_present).await {
            Ok(is_new) => created += u64::from(is_new),
            // A token that may only write data can still restore that.
            Err(error) if error.code == Code::Forbidden => {
                say(format_args!(
                    "The index {} is left out: {}.",
                    index.name, error.detail
                ));
            }
            Err(error) => return Err(error),
        }
    }
    Ok(created)
}

async fn put_index(
    client: &Client,
    index: &BackedUpIndex,
    if_present: IfPresent,
) -> Result<bool, Error> {
    let BackedUpIndex {
        namespace,
        name,
        definition,
    } = index;
    match client.index_statuses(None, false).await?.get(name) {
        Some(present) if present.definition == *definition => return Ok(false),
        Some(_) if if_present == IfPresent::Keep => {
            say(format_args!(
                "The index {name} of {namespace} keeps its definition, which is not the backup's."
            ));
            return Ok(false);
        }
        Some(_) => client.drop_index(name).await?,
        None => {}
    }
    client.create_index(name, definition.clone()).await?;
    Ok(true)
}
