//! The steps that hold other steps.

use super::Reader;
use super::fault::Fault;
use super::fields::Fields;
use super::names::Container;
use super::script::{Role, analyze};
use super::yaml::{Kind, Node};
use crate::plan::{Action, Case, Slot, Step};

const PARALLELISM_MAX: u32 = 1000;
const PASSES: u32 = 10_000;
const PASSES_MAX: u32 = 50_000;

impl Reader<'_> {
    pub(super) fn container(
        &mut self,
        (id, slot): (&str, Slot),
        kind: &str,
        value: &Node,
        fields: &mut Fields,
    ) -> Result<Action, Fault> {
        match kind {
            "switch" => self.switch(fields),
            "forEach" => self.for_each(id, fields),
            "while" => self.repetition(slot, fields),
            _ => self.parallel(slot, value),
        }
    }

    fn switch(&mut self, fields: &mut Fields) -> Result<Action, Fault> {
        let value = fields.take("value").map(|node| self.computed(node)).transpose()?;
        let (given, mut cases) = (fields.need("cases")?, Vec::new());
        if value.is_some() {
            for case in given.map()? {
                cases.push((Case::Is(case.key.clone()), self.steps(&case.value)?));
            }
        } else {
            for node in given.list()? {
                if matches!(cases.last(), Some((Case::Otherwise, _))) {
                    return Err(node.fault("this case is never reached, since the one before it has no `if`"));
                }
                let mut fields = Fields::of(node, "case")?;
                let case = self.condition(fields.take("if"))?.map_or(Case::Otherwise, Case::If);
                cases.push((case, self.steps(fields.need("steps")?)?));
            }
        }
        cases.extend(fields.take("default").map(|steps| Ok((Case::Otherwise, self.steps(steps)?))).transpose()?);
        Ok(Action::Switch { value, cases })
    }

    fn for_each(&mut self, id: &str, fields: &mut Fields) -> Result<Action, Fault> {
        let items = self.computed(fields.need("items")?)?;
        let name = fields.take("as").map_or(Ok("item"), variable_name)?;
        let parallelism =
            fields.take("parallelism").map_or(Ok(1), |node| node.whole_number("parallelism", 1..=PARALLELISM_MAX))?;
        let (item, index) = (self.names.add_variable(name), self.names.add_variable("index"));
        self.names.within.push(Container::ForEach(id.to_owned()));
        Ok(Action::ForEach {
            items,
            item,
            index,
            parallelism: parallelism as usize,
            steps: self.steps(fields.need("steps")?)?,
        })
    }

    fn repetition(&mut self, slot: Slot, fields: &mut Fields) -> Result<Action, Fault> {
        let passes_max =
            fields.take("maxPasses").map_or(Ok(PASSES), |node| node.whole_number("maxPasses", 1..=PASSES_MAX))?;
        let index = self.names.add_variable("index");
        self.names.within.push(Container::While(slot));
        let before = self.condition(fields.take("condition"))?;
        let (steps, until) = (self.steps(fields.need("steps")?)?, self.condition(fields.take("until"))?);
        if before.is_none() && until.is_none() {
            return Err(Fault::new(fields.at, "`while` needs `condition` or `until`"));
        }
        Ok(Action::While { before, until, index, passes_max, steps })
    }

    fn parallel(&mut self, slot: Slot, branches: &Node) -> Result<Action, Fault> {
        let branches = branches.list()?.iter().enumerate().map(|(index, branch)| {
            self.names.within.push(Container::Branch { parallel: slot, index });
            let steps = self.branch(branch);
            self.names.within.pop();
            steps
        });
        Ok(Action::Parallel(branches.collect::<Result<_, _>>()?))
    }

    /// One step, or several: as a list, or under `steps`.
    fn branch(&mut self, node: &Node) -> Result<Vec<Step>, Fault> {
        match &node.kind {
            Kind::List(_) => self.steps(node),
            Kind::Map(entries) if entries.len() == 1 && entries[0].key == "steps" => self.steps(&entries[0].value),
            _ => self.steps(&Node { span: node.span.clone(), kind: Kind::List(vec![node.clone()]) }),
        }
    }
}

fn variable_name(node: &Node) -> Result<&str, Fault> {
    let name = node.text()?;
    let is_taken = ["input", "run", "steps", "secrets", "state", "index", "idempotencyKey"].contains(&name);
    let is_plain = name.chars().all(|c| c.is_alphanumeric() || c == '_');
    match !is_taken && is_plain && analyze(&format!("let {name};"), Role::Code).is_ok() {
        true => Ok(name),
        false => Err(node.fault(format!("`{name}` cannot be a variable's name; choose a word such as `order`"))),
    }
}
