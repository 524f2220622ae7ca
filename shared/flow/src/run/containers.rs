//! The steps that hold other steps.

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use stepwell_model::{Code, Failure};

use super::calls::{Exit, Group, Outcome};
use super::{Machine, Scope};
use crate::json::{Joiner, Json, check_size};
use crate::plan::{Action, Case, Step, Template};

/// A loop whose steps are all skipped never returns to the context.
const CHECK_LIMITS_EVERY: usize = 16;

impl Machine {
    pub(super) async fn container(
        &self,
        step: &Step,
        scope: &mut Scope,
        group: &Group<'_>,
        is_wanted: bool,
    ) -> Outcome {
        let fault = |why| self.fault(step, why);
        match &step.action {
            Action::Switch { value, cases } => {
                let steps = self.choose(value, cases, scope).map_err(fault)?;
                self.steps(steps, scope, group, is_wanted).await
            }
            Action::ForEach { items, item, index, parallelism, steps } => {
                let list = self.render(scope).value(items).map_err(fault)?;
                let items = list.as_ref().and_then(Json::items).ok_or_else(|| fault(not_a_list(&list)))?;
                let branches = items.iter().enumerate().map(|(place, value)| {
                    let mut own = scope.clone();
                    (own[*item], own[*index]) = (Some(value.clone()), Some(Json::of(&place)));
                    (&steps[..], own)
                });
                self.side_by_side(step, branches, *parallelism, group, is_wanted, drop).await
            }
            Action::Parallel(branches) => {
                let before = scope.clone();
                let branches = branches.iter().map(|steps| (&steps[..], before.clone()));
                let identity = |value: &Option<Json>| value.as_ref().map(Json::identity);
                let merge = |own: Scope| {
                    let changed =
                        own.into_iter().enumerate().filter(|(slot, value)| identity(value) != identity(&before[*slot]));
                    changed.for_each(|(slot, value)| scope[slot] = value);
                };
                self.side_by_side(step, branches, usize::MAX, group, is_wanted, merge).await
            }
            Action::While { before, until, index, passes_max, steps } => {
                let holds = |condition: &Option<_>, scope: &Scope| {
                    condition.map(|it| self.render(scope).holds(it)).transpose().map_err(fault)
                };
                let mut result = None;
                for pass in 0.. {
                    self.count_pass(pass as usize)?;
                    scope[*index] = Some(Json::of(&pass));
                    if holds(before, scope)? == Some(false) {
                        break;
                    } else if pass == *passes_max {
                        let failure = Failure::limit(
                            Code::StepFailed,
                            "maxPasses",
                            pass,
                            format!("step {:?} would go on", step.id),
                        );
                        return Err(Exit::Failed(Box::new(self.placed(step.place, failure))));
                    }
                    result = self.steps(steps, scope, group, is_wanted).await?;
                    if holds(until, scope)? == Some(true) {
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
                Case::Is(wanted) => value.as_ref().is_some_and(|value| value.plain() == *wanted),
                Case::If(condition) => self.render(scope).holds(*condition)?,
                Case::Otherwise => true,
            };
            if applies {
                return Ok(steps);
            }
        }
        Ok(&[])
    }

    /// Gives the list of the branches' results. `ended` is given each branch's scope, whatever its outcome.
    async fn side_by_side<'a>(
        &self,
        step: &Step,
        branches: impl Iterator<Item = (&'a [Step], Scope)>,
        at_once: usize,
        group: &Group<'_>,
        is_wanted: bool,
        mut ended: impl FnMut(Scope),
    ) -> Outcome {
        let (inner, mut branches) = (&group.inner(), branches.enumerate());
        let (mut running, mut results, mut bytes, mut exit) = (FuturesUnordered::new(), Vec::new(), 0, None::<Exit>);
        loop {
            while exit.is_none()
                && running.len() < at_once
                && let Some((place, (steps, mut scope))) = branches.next()
            {
                running.push(async move {
                    let outcome = async {
                        self.count_pass(place).map(|()| self.steps(steps, &mut scope, inner, is_wanted))?.await
                    };
                    (place, outcome.await, scope)
                });
            }
            let Some((place, outcome, scope)) = running.next().await else { break };
            ended(scope);
            let kept = outcome.and_then(|result| {
                let Some(result) = is_wanted.then_some(result) else { return Ok(()) };
                bytes += result.as_ref().map_or(0, |result| result.text().len());
                results.push((place, result));
                check_size(bytes, self.value_bytes).map_err(|why| self.fault(step, why))
            });
            if let Err(reason) = kept {
                inner.halt(self);
                exit = Some(exit.unwrap_or(Exit::Halted).then(reason));
            }
        }
        exit.map_or(Ok(()), Err)?;
        results.sort_by_key(|(place, _)| *place);
        let mut list = Joiner::new(b'[', self.value_bytes);
        results
            .iter()
            .try_for_each(|(_, result)| list.add(None, result.as_ref()))
            .map_err(|why| self.fault(step, why))?;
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
