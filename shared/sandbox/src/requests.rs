//! The natives under `fetch`.

use std::sync::Arc;

use bytes::Bytes;
use rquickjs::atom::PredefinedAtom;
use rquickjs::function::Opt;
use rquickjs::{Ctx, Exception, Object, Result, TypedArray, Value};
use stepwell_context::{Handle, Operation, Redirect, Request};
use url::Url;

use crate::arguments::{Text, with_bytes};
use crate::natives::native;
use crate::sandbox::Inner;

pub(crate) fn install<'js>(host: &Object<'js>, sandbox: &Arc<Inner>) -> Result<()> {
    native!(host, sandbox as inner, "request", move |ctx: Ctx<'js>,
                                                     method: String,
                                                     url: String,
                                                     headers: Vec<Vec<String>>,
                                                     body: Option<TypedArray<'js, u8>>,
                                                     redirect: String| {
        let request = Request {
            method: method.to_ascii_uppercase().into(),
            url: url.split('#').next().unwrap_or(&url).to_owned(),
            headers: headers
                .into_iter()
                .filter_map(|pair| <[String; 2]>::try_from(pair).ok().map(Into::into))
                .collect(),
            body: body.map(|body| with_bytes(&body, Bytes::copy_from_slice)).transpose()?,
            redirect: match redirect.as_str() {
                "manual" => Redirect::Manual,
                "error" => Redirect::Error,
                _ => Redirect::Follow,
            },
        };
        send(&ctx, &inner, request)
    });
    native!(
        host,
        sandbox as inner,
        "requestPlainly",
        move |ctx: Ctx<'js>, input: Value<'js>, init: Opt<Value<'js>>| {
            match plain(input, init.0.filter(|init| !init.is_undefined())) {
                Ok(request) => send(&ctx, &inner, request).map(Some),
                Err(NotPlain(thrown)) => thrown.map_or(Ok(None), Err),
            }
        }
    );
    native!(host, sandbox as inner, "takeBody", move |ctx: Ctx<'js>, operation: u32| {
        let body = inner.with_run(|run, _, _| run.take_body(operation)).flatten();
        body.map(|body| TypedArray::<u8>::new_copy(ctx, body)).transpose()
    });
    native!(host, sandbox as inner, "read", move |ctx: Ctx<'js>, operation: u32, all: bool| {
        inner.call(&ctx, "a response", |run, _, _| run.read_body(operation, all))
    });
    Ok(())
}

fn send(ctx: &Ctx, inner: &Inner, request: Request) -> Result<Handle> {
    request.check_url().map_err(|message| Exception::throw_type(ctx, &message))?;
    inner.call(ctx, "fetch", |run, owner, now| run.start_operation(owner, Operation::Fetch(request), now))
}

/// With what a getter threw, if one did.
struct NotPlain(Option<rquickjs::Error>);

impl From<rquickjs::Error> for NotPlain {
    fn from(error: rquickjs::Error) -> Self {
        Self(error.is_exception().then_some(error))
    }
}

/// Most requests need none of `Request` and `Headers`, whose code costs more than all the rest of a step. Whatever
/// would have to be converted, joined or refused is left to them.
fn plain(input: Value, init: Option<Value>) -> std::result::Result<Request, NotPlain> {
    let require = |holds: bool| if holds { Ok(()) } else { Err(NotPlain(None)) };
    let url = input.get::<Text>()?;
    require(url.get().starts_with("http") && !url.get().contains(['@', '#']))?;
    let url = Url::parse(&url.get()).map_err(|_| NotPlain(None))?.into();
    let mut request =
        Request { method: "GET".into(), url, headers: Vec::new(), body: None, redirect: Redirect::Follow };
    let Some(init) = init else { return Ok(request) };
    for field in literal(init)?.props::<String, Value>() {
        let (name, value) = field?;
        match &*name {
            _ if value.is_undefined() => {}
            "method" => request.method = value.get::<Text>()?.get().into(),
            "body" => request.body = Some(Bytes::copy_from_slice(value.get::<Text>()?.get().as_bytes())),
            "headers" => {
                for header in literal(value)?.props::<String, Text>() {
                    let (name, value) =
                        header.map(|(name, value)| (name.to_ascii_lowercase(), value.get().into_owned()))?;
                    require(!name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-'))?;
                    require(value.trim() == value && value.bytes().all(|byte| (b' '..=b'~').contains(&byte)))?;
                    require(request.headers.len() < 64 && request.headers.iter().all(|(known, _)| *known != name))?;
                    request.headers.push((name, value));
                }
            }
            _ => require(false)?,
        }
    }
    require(matches!((&*request.method, &request.body), ("GET", None) | ("POST" | "PUT" | "PATCH" | "DELETE", _)))?;
    if request.body.is_some() && request.headers.iter().all(|(name, _)| name != "content-type") {
        request.headers.push(("content-type".to_owned(), "text/plain;charset=UTF-8".to_owned()));
    }
    Ok(request)
}

/// An object as `{ … }` makes it: no instance of a class, and nothing to iterate.
fn literal(value: Value) -> std::result::Result<Object, NotPlain> {
    let object = value.into_object().filter(|object| !object.is_proxy());
    let is_literal =
        |object: &Object| object.get_prototype().is_none_or(|it| !it.is_proxy() && it.get_prototype().is_none());
    let object = object.filter(is_literal).ok_or(NotPlain(None))?;
    if object.contains_key(PredefinedAtom::SymbolIterator)? { Err(NotPlain(None)) } else { Ok(object) }
}
