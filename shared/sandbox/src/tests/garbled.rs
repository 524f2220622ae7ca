//! Fuzz tests of the parsers of the Web APIs.

use std::cell::RefCell;

use serde_json::json;

use super::*;

/// Runs `body` with each garbled input as `bytes` and `text`. The body may throw only errors whose name is `refusal`.
/// It can call `same` to assert that two values are equal.
fn fuzz(samples: &[&str], refusal: &str, body: &str) {
    let bench = RefCell::new(Bench::new(&format!(
        "const bytes = new Uint8Array(input), text = new TextDecoder().decode(bytes);
        const same = (...all) => {{
            const [one, other] = all.map((value) => JSON.stringify(value));
            if (one !== other) throw new Error(`${{one}} became ${{other}}`);
        }};
        try {{ {body}; return true }} catch (error) {{ if (error.name === '{refusal}') return false; throw error }}"
    )));
    stepwell_fuzz::fuzz(samples, |bytes| {
        let bench = &mut *bench.borrow_mut();
        bench.accept_with(json!(bytes));
        bench.finish().unwrap() == true
    });
}

#[test]
fn a_form_is_refused_or_survives_being_sent_on() {
    let form = "--b\r\nContent-Disposition: form-data; name=\"a%22\"\r\n\r\none\r\n--b\r\n\
        Content-Disposition: form-data; name=file; filename=\"é.txt\"\r\nContent-Type: text/plain\r\n\r\ntwo\r\n--b--\r\n";
    let body = r"const headers = { 'content-type': 'multipart/form-data; boundary=b' };
        const form = await new Response(bytes, { headers }).formData();
        const lines = (text) => text.replace(/\r\n?/g, '\n');
        const entry = async ([name, value]) => [lines(name), value.name, value.name === undefined ? lines(value) : [...(await value.bytes())]];
        const again = await new Response(form).formData().catch((error) => same(text, error.message));
        same(await Promise.all([...form].map(entry)), await Promise.all([...again].map(entry)))";
    fuzz(&[form], "TypeError", body);
}

#[test]
fn a_content_type_is_refused_or_gives_a_form() {
    let types = ["multipart/form-data; charset=x; boundary=\"b\"", "Application/X-WWW-Form-Urlencoded;charset=UTF-8"];
    fuzz(&types, "TypeError", "await new Response('--b--', { headers: { 'content-type': text } }).formData()");
}

#[test]
fn a_header_is_refused_or_stays_one_line() {
    let body = r"const [name, ...value] = text.split(':'), headers = new Headers([[name, value.join(':')]]);
        same([...headers].map(([name, value]) => /[\r\n\0]/.test(name + value)), [false]);
        same([...headers], [...new Headers(headers)])";
    fuzz(&["X-Name: a, b é", "Set-Cookie:a=1; Path=/"], "TypeError", body);
}

#[test]
fn a_url_is_refused_or_reads_back_with_its_query() {
    let body = "const url = new URL(text), pairs = [...url.searchParams];
        same(pairs, [...new URLSearchParams(`?${url.searchParams}`)]);
        url.searchParams.append(text, text);
        same([...pairs, [text, text]], [...new URLSearchParams(url.search)])";
    fuzz(&["https://user:p%40ss@é.test:8443/a/../b?x=1&y=%20+é&x#top"], "TypeError", body);
}

#[test]
fn base64_is_refused_or_reads_back() {
    fuzz(&["aGVsbG8=", " aGV s\nbA"], "InvalidCharacterError", "const read = atob(text); same(read, atob(btoa(read)))");
}

#[test]
fn text_decodes_alike_in_pieces_and_is_logged() {
    let body = "const decoder = new TextDecoder();
        same(text, [...bytes].map((byte) => decoder.decode(Uint8Array.of(byte), { stream: true })).join('') + decoder.decode());
        console.log(text, 1.5, { [text]: text }, Object.assign(new Error(text), { stack: text }));
        new TextDecoder('utf-8', { fatal: true }).decode(bytes)";
    fuzz(&["\u{feff}é %s %d %o %% 𝄞\n    at f (project:main.ts:3:7)"], "TypeError", body);
}
