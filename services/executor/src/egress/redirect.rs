//! Redirects, by the rules of browsers.

use reqwest::{Method, Request, Response, header};

pub(super) fn location(response: &Response) -> Option<String> {
    let location = response.headers().get(header::LOCATION)?;
    matches!(response.status().as_u16(), 301..=303 | 307 | 308)
        .then(|| String::from_utf8_lossy(location.as_bytes()).into())
}

pub(super) fn follow(request: &mut Request, status: u16, location: &str) -> Result<(), String> {
    let target = request.url().join(location).ok();
    let target = target.filter(|url| matches!(url.scheme(), "http" | "https") && url.username().is_empty());
    let target = target.ok_or("a redirect leads to something that is not a plain http or https URL")?;
    if target.origin() != request.url().origin() {
        for secret in [header::AUTHORIZATION, header::PROXY_AUTHORIZATION, header::COOKIE] {
            request.headers_mut().remove(secret);
        }
    }
    // Browsers repeat a PUT or a DELETE after 301 and 302, which says that it was not carried out there.
    let becomes_get = match status {
        301 | 302 => request.method() == Method::POST,
        303 => request.method() != Method::HEAD,
        _ => false,
    };
    if becomes_get {
        *request.method_mut() = Method::GET;
        *request.body_mut() = None;
        for name in [header::CONTENT_TYPE, header::CONTENT_ENCODING, header::CONTENT_LANGUAGE, header::CONTENT_LENGTH] {
            request.headers_mut().remove(name);
        }
    }
    *request.url_mut() = target;
    Ok(())
}
