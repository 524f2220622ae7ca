//! Promises that are rejected with no handler. `js/rejections.js` keeps them, since Rust may keep no JavaScript value.

use std::sync::Arc;

use rquickjs::runtime::RejectionTracker;
use rquickjs::{Ctx, Object, Result};
use stepwell_context::GuestMessage;

use crate::arguments::Text;
use crate::natives::native;
use crate::sandbox::{Inner, call};
use crate::thrown::Encoded;

pub(crate) fn install<'js>(host: &Object<'js>, sandbox: &Arc<Inner>) -> Result<()> {
    native!(host, sandbox as inner, "logRejection", move |error: Text<'js>| {
        let reason = Encoded::parse(&error.get()).into_thrown(&inner.program).failure;
        inner.send(|owner| GuestMessage::UnhandledRejection { owner, reason });
    });
    Ok(())
}

/// QuickJS calls it when a promise with no handler is rejected, and again if that promise gets one.
pub(crate) fn tracker(inner: Arc<Inner>) -> RejectionTracker {
    Box::new(move |ctx, promise, reason, is_handled| {
        inner.session.lock().has_rejections = true;
        if !inner.watch.is_killed() && call::<()>(&ctx, "trackRejection", (promise, reason, is_handled)).is_err() {
            ctx.catch();
        }
    })
}

/// Call it when no promise job is left, so that the code has had its chance to handle them.
pub(crate) fn report(ctx: &Ctx, inner: &Inner) {
    let has_rejections = std::mem::take(&mut inner.session.lock().has_rejections);
    if has_rejections && call::<()>(ctx, "reportRejections", ()).is_err() {
        ctx.catch();
    }
}
