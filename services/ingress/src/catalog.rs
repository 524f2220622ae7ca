//! Reads an organization's workflows from the scheduler.

use stepwell_model::messages::{Deployed, GetWorkflows};
use stepwell_model::{Name, Refusal};

use crate::Tenant;
use crate::reads::with_timeout;

impl Tenant {
    async fn workflows_from(&self, from: Name) -> Result<Vec<Deployed>, Refusal> {
        with_timeout(self.link.send(GetWorkflows { organization: self.organization.clone(), from })).await
    }

    pub async fn workflows(&self) -> Result<Vec<Deployed>, Refusal> {
        let (mut all, mut from) = (Vec::new(), Name::default());
        loop {
            let page = self.workflows_from(from).await?;
            let Some(last) = page.last() else { return Ok(all) };
            from = format!("{}\0", last.draft.definition.name).into();
            all.extend(page);
        }
    }

    pub async fn workflow(&self, name: &str) -> Result<Deployed, Refusal> {
        let first = self.workflows_from(name.into()).await?.into_iter().next();
        first.filter(|workflow| workflow.draft.definition.name == name).ok_or_else(|| Refusal::no_such_workflow(name))
    }
}
