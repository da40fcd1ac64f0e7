//! Looks up an incident by its id, with the episodes that the incident index holds for it.

use tokio::task::spawn_blocking;
use understudy_core::incident::Incident;

use crate::index::IncidentLocator;
use crate::writer::{WriterError, WriterHandle};

pub struct IncidentReader {
    locator: IncidentLocator,
    writer: WriterHandle,
}

impl IncidentReader {
    /// `locator` comes from [`IncidentStore::locator`](crate::IncidentStore::locator) of the store that `writer` writes.
    pub fn new(locator: IncidentLocator, writer: WriterHandle) -> Self {
        Self { locator, writer }
    }

    /// Returns the incident `id` as of all deliveries and records that are synced, or `None` if it is unknown.
    pub async fn find_incident(&self, id: String) -> Result<Option<Incident>, WriterError> {
        let (locator, log_ends) = (self.locator.clone(), self.writer.get_log_ends().await?);
        // Read the logs on another thread than the writer's, so that webhooks do not wait for it.
        let lookup = spawn_blocking(move || locator.find_lines(&id, log_ends));
        let lines = lookup.await.map_err(|error| WriterError::new(error.to_string()))??;
        let Some((first_delivery, record)) = lines else { return Ok(None) };
        let episodes = self.writer.list_episodes(first_delivery.clone()).await?;
        let incident = Incident::from_delivery(first_delivery);
        // A record has the target as resolved in the cluster; the journal has only the target inferred from labels.
        let target = record.and_then(|record| record.target).or(incident.target);
        Ok(Some(Incident { target, episodes, ..incident }))
    }
}
