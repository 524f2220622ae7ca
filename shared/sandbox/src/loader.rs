//! Finding and compiling modules: the built-in ones, and those of the bundle.

use std::sync::{Arc, LazyLock};

use rquickjs::loader::{ImportAttributes, Loader, Resolver};
use rquickjs::module::{Declared, WriteOptions};
use rquickjs::{Ctx, Error, Module, Object, Result};

use crate::program::{Bytecode, Program};
use crate::{Watch, web};

/// Module names begin with one of these, so that a user's file cannot pass as a built-in one.
pub(crate) const BUILT_IN: &str = "stepwell:";
pub(crate) const USER: &str = "project:";

macro_rules! modules {
    ($($file:literal),*) => { &[$(($file, include_str!(concat!("../js/", $file)))),*] };
}

const MODULES: &[(&str, &str)] = modules![
    "calls.js",
    "causes.js",
    "definitions.js",
    "environment.js",
    "errors.js",
    "expect.js",
    "flow.js",
    "host.js",
    "instances.js",
    "json.js",
    "locale.js",
    "locale-date.js",
    "locale-number.js",
    "locale-request.js",
    "mask.js",
    "operations.js",
    "options.js",
    "owner.js",
    "rejections.js",
    "run.js",
    "runtime.js",
    "secrets.js",
    "state.js",
    "steps.js",
    "stepwell.js",
    "test.js",
    "trial.js"
];

static BUILT_IN_BYTECODE: LazyLock<Bytecode> = LazyLock::new(Bytecode::default);

pub(crate) struct Modules {
    pub program: Arc<Program>,
    pub watch: Arc<Watch>,
}

impl Resolver for Modules {
    fn resolve<'js>(
        &mut self,
        _: &Ctx<'js>,
        base: &str,
        name: &str,
        _: Option<ImportAttributes<'js>>,
    ) -> Result<String> {
        let bundle = &self.program.bundle;
        let resolved = if let Some(importer) = base.strip_prefix(BUILT_IN) {
            // Built-in modules are at most one folder deep.
            let folder = if importer.starts_with("web/") { "web/" } else { "" };
            match (name.strip_prefix("./"), name.strip_prefix("../")) {
                (Some(sibling), _) => Some(format!("{BUILT_IN}{folder}{sibling}")),
                (_, parent) => parent.map(|parent| format!("{BUILT_IN}{parent}")),
            }
        } else if name == "stepwell" {
            Some(format!("{BUILT_IN}stepwell.js"))
        } else if name == "stepwell/test" {
            Some(format!("{BUILT_IN}test.js"))
        } else if name.strip_prefix(USER) == Some(&bundle.entry) {
            Some(name.to_owned())
        } else {
            let importer = base.strip_prefix(USER).and_then(|path| bundle.modules.get(path));
            importer.and_then(|module| module.imports.get(name)).map(|path| format!("{USER}{path}"))
        };
        resolved.ok_or_else(|| Error::new_resolving(base, name))
    }
}

impl Loader for Modules {
    fn load<'js>(
        &mut self,
        ctx: &Ctx<'js>,
        name: &str,
        _: Option<ImportAttributes<'js>>,
    ) -> Result<Module<'js, Declared>> {
        let (source, cache) = match name.strip_prefix(BUILT_IN) {
            Some(path) => {
                let found = MODULES.iter().chain(web::MODULES).find(|(known, _)| *known == path);
                (found.map(|(_, source)| *source), &*BUILT_IN_BYTECODE)
            }
            None => (
                self.program.bundle.modules.get(&name[USER.len()..]).map(|module| &*module.code),
                &self.program.bytecode,
            ),
        };
        let cached = cache.lock().get(name).cloned();
        if let Some(bytecode) = cached {
            #[expect(unsafe_code, reason = "QuickJS does not check bytecode")]
            // SAFETY: this process wrote the bytes, and the cache keeps them for as long as any runtime uses them.
            return unsafe { Module::load(ctx.clone(), &bytecode) };
        }
        let module = Module::declare(ctx.clone(), name, source.ok_or_else(|| Error::new_loading(name))?)?;
        let bytecode = module.write(WriteOptions { strip_source: name.starts_with(BUILT_IN), ..Default::default() })?;
        // QuickJS says nothing when it had no memory for part of it.
        if !self.watch.is_killed() {
            cache.lock().entry(name.to_owned()).or_insert(bytecode.into());
        }
        Ok(module)
    }
}

/// A built-in module's exports, at once: an `import` would take promise jobs.
pub(crate) fn built_in<'js>(ctx: &Ctx<'js>, path: &str) -> Result<Object<'js>> {
    let source = format!("import * as all from './{path}'; export default all;");
    let (module, evaluation) = Module::declare(ctx.clone(), format!("{BUILT_IN}load"), source)?.eval()?;
    evaluation.result::<()>().transpose()?;
    module.get("default")
}
