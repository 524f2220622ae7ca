//! Parses URLs and query strings. JavaScript holds a URL as its text, so each call parses the URL again.

use std::panic::{AssertUnwindSafe, catch_unwind};

use rquickjs::function::Opt;
use rquickjs::{Array, Ctx, Result};
use url::{Url, form_urlencoded, quirks};

use crate::arguments::Text;

pub(super) fn parse<'js>(input: Text<'js>, base: Opt<Text<'js>>) -> Option<String> {
    catching_panics(|| {
        let url = match base.0 {
            Some(base) => Url::parse(&base.get()).ok()?.join(&input.get()),
            None => Url::parse(&input.get()),
        };
        url.ok().map(String::from)
    })
}

pub(super) fn part<'js>(href: Text<'js>, name: Text<'js>) -> Option<String> {
    catching_panics(|| get_part(&href.get(), &name.get()))
}

pub(super) fn with_part<'js>(href: Text<'js>, name: Text<'js>, value: Text<'js>) -> Option<String> {
    catching_panics(|| set_part(&href.get(), &name.get(), &value.get()))
}

pub(super) fn parse_query<'js>(ctx: Ctx<'js>, query: Text<'js>) -> Result<Array<'js>> {
    // Pairs go straight into the JavaScript heap, where its limit applies to them.
    let pairs = Array::new(ctx)?;
    for (index, (name, value)) in form_urlencoded::parse(query.get().as_bytes()).enumerate() {
        pairs.set(index, vec![&*name, &*value])?;
    }
    Ok(pairs)
}

pub(super) fn escape_query(text: Text<'_>) -> String {
    form_urlencoded::byte_serialize(text.get().as_bytes()).collect()
}

/// Returns `None` if `work` panics. Some unusual `file:` URLs fail assertions in the `url` crate, and count as invalid.
fn catching_panics(work: impl FnOnce() -> Option<String>) -> Option<String> {
    catch_unwind(AssertUnwindSafe(work)).ok()?
}

fn get_part(href: &str, name: &str) -> Option<String> {
    let url = Url::parse(href).ok()?;
    let get = match name {
        "origin" => return Some(quirks::origin(&url)),
        "protocol" => quirks::protocol,
        "username" => quirks::username,
        "password" => quirks::password,
        "host" => quirks::host,
        "hostname" => quirks::hostname,
        "port" => quirks::port,
        "pathname" => quirks::pathname,
        "search" => quirks::search,
        "hash" => quirks::hash,
        _ => return None,
    };
    Some(get(&url).to_owned())
}

fn set_part(href: &str, name: &str, value: &str) -> Option<String> {
    let mut url = Url::parse(href).ok()?;
    match name {
        "protocol" => quirks::set_protocol(&mut url, value).ok()?,
        "username" => quirks::set_username(&mut url, value).ok()?,
        "password" => quirks::set_password(&mut url, value).ok()?,
        "host" => quirks::set_host(&mut url, value).ok()?,
        "hostname" => quirks::set_hostname(&mut url, value).ok()?,
        "port" => quirks::set_port(&mut url, value).ok()?,
        "pathname" => quirks::set_pathname(&mut url, value),
        "search" => quirks::set_search(&mut url, value),
        "hash" => quirks::set_hash(&mut url, value),
        _ => return None,
    }
    // For some rare schemes, the setters can make a URL that would not parse again.
    Url::parse(url.as_str()).ok().map(String::from)
}
