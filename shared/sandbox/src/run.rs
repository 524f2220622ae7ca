//! The natives behind the `run` object. `js/natives.d.ts` describes them.

use std::sync::Arc;

use rquickjs::{Ctx, Object, Result};
use stepwell_context::{GuestMessage, Json};
use stepwell_model::{memo_of, parse_options};

use crate::arguments::Text;
use crate::natives::{Maybe, json_bytes, native};
use crate::sandbox::Inner;
use crate::thrown::Encoded;

pub(crate) fn install<'js>(host: &Object<'js>, sandbox: &Arc<Inner>) -> Result<()> {
    native!(host, sandbox as inner, "continueAsNew", move |ctx: Ctx<'js>, input: Maybe<Text<'js>>| {
        inner.call(&ctx, "a run", |run, owner, now| run.continue_as_new(owner, json_bytes(input), now))
    });
    native!(host, sandbox as inner, "upsertMemo", move |ctx: Ctx<'js>, json: Text<'js>| {
        inner.call(&ctx, "a run", |run, owner, now| run.upsert_memo(owner, memo_of(parse_options(&json.get())?), now))
    });
    native!(host, sandbox as inner, "growth", move |ctx: Ctx<'js>| {
        let size = inner.call(&ctx, "a run", |run, _, _| Ok(run.history_size()))?;
        Result::Ok(vec![f64::from(size.events), size.bytes as f64, f64::from(size.suggests_continuing)])
    });
    native!(host, sandbox as inner, "onUpdate", move |ctx: Ctx<'js>, name: Text<'js>| {
        inner.call(&ctx, "a run", |run, owner, _| run.on_update(owner, &name.get()))
    });
    native!(host, sandbox as inner, "answered", move |json: Maybe<Text<'js>>, error: Maybe<Text<'js>>| {
        let answer = inner.outcome(json, error);
        inner.send(|_| GuestMessage::ReaderAnswered(answer));
    });
    native!(host, sandbox as inner, "updated", move |id: String, json: Maybe<Text<'js>>, error: Maybe<Text<'js>>| {
        let answer = inner.outcome(json, error);
        if let Ok(id) = id.parse() {
            inner.send(|_| GuestMessage::UpdateEnded { id, answer });
        }
    });
    Ok(())
}

impl Inner {
    fn outcome(&self, json: Maybe<Text>, error: Maybe<Text>) -> Json {
        match error.0.flatten() {
            Some(error) => Err(Box::new(Encoded::parse(&error.get()).into_thrown(&self.program).failure)),
            None => Ok(json_bytes(json)),
        }
    }
}
