//! Executes the steps that contain other steps.

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use stepwell_model::{Code, Failure};

use super::calls::{Exit, Group, Outcome};
use super::{Machine, Scope};
use crate::json::{Joiner, Json, check_size};
use crate::plan::{Action, Case, Step, Template};

/// A loop whose steps are all skipped never returns to the context, so loops check the limits themselves, once in this
/// many passes.
const CHECK_LIMITS_EVERY: usize = 16;

impl Machine {
    pub(super) async fn container(
        &self,
        step: &Step,
        scope: &mut Scope,
        group: &Group<'_>,
        needs_result: bool,
    ) -> Outcome {
        let fault = |why| self.fault(step, why);
        match &step.action {
            Action::Switch { value, cases } => {
                let steps = self.choose(value, cases, scope).map_err(fault)?;
                self.steps(steps, scope, group, needs_result).await
            }
            Action::ForEach { items, item, index, parallelism, steps } => {
                let list = self.render(scope).value(items).map_err(fault)?;
                let items = list.as_ref().and_then(Json::items).ok_or_else(|| fault(not_a_list(&list)))?;
                let branches = items.iter().enumerate().map(|(position, value)| {
                    let mut branch_scope = scope.clone();
                    branch_scope[*item] = Some(value.clone());
                    branch_scope[*index] = Some(Json::of(&position));
                    (&steps[..], branch_scope)
                });
                self.run_branches(step, branches, *parallelism, group, needs_result, drop).await
            }
            Action::Parallel(branches) => {
                let before = scope.clone();
                let branches = branches.iter().map(|steps| (&steps[..], before.clone()));
                let identity = |value: &Option<Json>| value.as_ref().map(Json::identity);
                let merge = |branch_scope: Scope| {
                    let changed = branch_scope
                        .into_iter()
                        .enumerate()
                        .filter(|(slot, value)| identity(value) != identity(&before[*slot]));
                    for (slot, value) in changed {
                        scope[slot] = value;
                    }
                };
                self.run_branches(step, branches, usize::MAX, group, needs_result, merge).await
            }
            Action::While { before, until, index, passes_max, steps } => {
                let is_true = |condition: &Option<_>, scope: &Scope| {
                    condition.map(|id| self.render(scope).is_true(id)).transpose().map_err(fault)
                };
                let mut result = None;
                for pass in 0.. {
                    self.count_pass(pass as usize)?;
                    scope[*index] = Some(Json::of(&pass));
                    if is_true(before, scope)? == Some(false) {
                        break;
                    } else if pass == *passes_max {
                        let failure = Failure::limit(
                            Code::StepFailed,
                            "maxPasses",
                            pass,
                            format!("step {:?} would go on", step.id),
                        );
                        return Err(Exit::Failed(Box::new(self.with_location(step.location, failure))));
                    }
                    result = self.steps(steps, scope, group, needs_result).await?;
                    if is_true(until, scope)? == Some(true) {
                        break;
                    }
                }
                Ok(result)
            }
            _ => unreachable!("only these hold steps"),
        }
    }

    fn choose<'a>(
        &self,
        value: &Option<Template>,
        cases: &'a [(Case, Vec<Step>)],
        scope: &Scope,
    ) -> Result<&'a [Step], String> {
        let value = self.render(scope).optional(value)?;
        for (case, steps) in cases {
            let applies = match case {
                Case::Is(expected) => value.as_ref().is_some_and(|value| value.plain() == *expected),
                Case::If(condition) => self.render(scope).is_true(*condition)?,
                Case::Otherwise => true,
            };
            if applies {
                return Ok(steps);
            }
        }
        Ok(&[])
    }

    /// Runs up to `parallelism` branches at a time, and returns the list of their results. `on_branch_end` receives
    /// each branch's scope, whatever the branch's outcome.
    async fn run_branches<'a>(
        &self,
        step: &Step,
        branches: impl Iterator<Item = (&'a [Step], Scope)>,
        parallelism: usize,
        group: &Group<'_>,
        needs_result: bool,
        mut on_branch_end: impl FnMut(Scope),
    ) -> Outcome {
        let inner = &group.inner();
        let mut branches = branches.enumerate();
        let mut running = FuturesUnordered::new();
        let mut results = Vec::new();
        let mut bytes = 0;
        let mut exit: Option<Exit> = None;
        loop {
            while exit.is_none()
                && running.len() < parallelism
                && let Some((position, (steps, mut scope))) = branches.next()
            {
                running.push(async move {
                    let outcome = async {
                        self.count_pass(position).map(|()| self.steps(steps, &mut scope, inner, needs_result))?.await
                    };
                    (position, outcome.await, scope)
                });
            }
            let Some((position, outcome, scope)) = running.next().await else { break };
            on_branch_end(scope);
            let collected = outcome.and_then(|result| {
                if !needs_result {
                    return Ok(());
                }
                bytes += result.as_ref().map_or(0, |result| result.text().len());
                results.push((position, result));
                check_size(bytes, self.value_bytes).map_err(|why| self.fault(step, why))
            });
            if let Err(reason) = collected {
                inner.halt(self);
                exit = Some(exit.unwrap_or(Exit::Halted).then(reason));
            }
        }
        if let Some(exit) = exit {
            return Err(exit);
        }
        results.sort_by_key(|(position, _)| *position);
        let mut list = Joiner::new(b'[', self.value_bytes);
        for (_, result) in &results {
            list.add(None, result.as_ref()).map_err(|why| self.fault(step, why))?;
        }
        Ok(Some(list.finish()))
    }

    fn count_pass(&self, pass: usize) -> Result<(), Exit> {
        if pass % CHECK_LIMITS_EVERY == 1 {
            self.host.check_limits();
        }
        if self.host.has_stopped() { Err(Exit::Halted) } else { Ok(()) }
    }
}

fn not_a_list(value: &Option<Json>) -> String {
    let kind = match value.as_ref().filter(|value| !value.is_null()).map(|value| value.text()[0]) {
        None => "they have no value",
        Some(b'{') => "they are an object; Object.values() makes a list of one",
        Some(_) => "they are a single value",
    };
    format!("its items must be a list, and {kind}")
}
