//! Follows redirects by the rules of browsers, except that a request with a side effect is never sent to the same URL
//! twice.

use reqwest::{Method, Request, Response, Url, header};

pub(super) fn location(response: &Response) -> Option<String> {
    let location = response.headers().get(header::LOCATION)?;
    let is_redirect = matches!(response.status().as_u16(), 301..=303 | 307 | 308);
    if is_redirect { Some(String::from_utf8_lossy(location.as_bytes()).into()) } else { None }
}

/// Points `request` at the new location. `effect_urls` has the URLs that have received it as a request with a side
/// effect.
pub(super) fn follow(request: &mut Request, status: u16, location: &str, effect_urls: &[Url]) -> Result<(), String> {
    let target = request.url().join(location).ok();
    let target = target.filter(|url| matches!(url.scheme(), "http" | "https") && url.username().is_empty());
    let target = target.ok_or("a redirect leads to something that is not a plain http or https URL")?;
    if target.origin() != request.url().origin() {
        for secret in [header::AUTHORIZATION, header::PROXY_AUTHORIZATION, header::COOKIE] {
            request.headers_mut().remove(secret);
        }
    }
    let mut same_resource =
        effect_urls.iter().filter(|url| url.origin() == target.origin() && url.path() == target.path());
    let becomes_get = match status {
        // Browsers repeat a PUT or a DELETE here. But a server that points back at the same resource has already
        // executed the request.
        301 | 302 => request.method() == Method::POST || same_resource.next().is_some(),
        303 => request.method() != Method::HEAD,
        _ if !request.method().is_safe() && same_resource.any(|url| url.query() == target.query()) => {
            return Err(format!("a redirect ({status}) asks for the same request at a URL that has already had it"));
        }
        _ => false,
    };
    if becomes_get {
        *request.method_mut() = Method::GET;
        for name in [header::CONTENT_TYPE, header::CONTENT_ENCODING, header::CONTENT_LANGUAGE, header::CONTENT_LENGTH] {
            request.headers_mut().remove(name);
        }
    }
    *request.url_mut() = target;
    Ok(())
}
