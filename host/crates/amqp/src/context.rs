//! What all of a host's consumers and relays share.

use std::sync::Arc;

use andon_engine::Pipeline;
use andon_model::{Catalogue, Envelope};
use anyhow::Result;
use tokio::sync::watch;

use crate::{
    config::{Settings, SystemRoutes},
    endpoints::Endpoints,
    status::LinkStatuses,
    topology::Topology,
};

pub(crate) struct BrokerContext {
    pub pipeline: Arc<Pipeline>,
    pub endpoints: Endpoints,
    pub topology: Topology,
    pub statuses: LinkStatuses,
    pub service: String,
    pub system_routes: watch::Receiver<SystemRoutes>,
    /// See [`Settings::take_over`].
    pub take_over: bool,
}

impl BrokerContext {
    pub fn new(settings: Settings, pipeline: Arc<Pipeline>) -> Result<Self> {
        let context = Self {
            endpoints: Endpoints::new(&settings.config)?,
            topology: Topology::new(&settings.config.queue_prefix, &settings.service),
            statuses: LinkStatuses::new(pipeline.clone()),
            pipeline,
            service: settings.service,
            system_routes: settings.system_routes,
            take_over: settings.take_over,
        };
        context.topology.check(&context.catalogue())?;
        Ok(context)
    }

    /// As it is now. It changes when the config is edited.
    pub fn envelope(&self) -> Envelope {
        self.pipeline.envelope().borrow().clone()
    }

    /// As it is now. It changes when the config is edited.
    pub fn catalogue(&self) -> Arc<Catalogue> {
        self.pipeline.envelope().borrow().catalogue.clone()
    }
}
