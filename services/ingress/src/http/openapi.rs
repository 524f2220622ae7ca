//! Generates the OpenAPI document from the route table and the types that the handlers read and write.

use axum::http::Method;
use schemars::generate::SchemaSettings;
use schemars::{Schema, SchemaGenerator};
use serde_json::{Map, Value, json};
use stepwell_model::label;
use stepwell_views::ErrorResponse;

use super::request::auth::RequiredAccess;
use super::route::{Part, Route};
use super::routes::routes;

pub fn openapi() -> Value {
    let mut generator = SchemaSettings::draft2020_12()
        .with(|settings| settings.definitions_path = "/components/schemas".into())
        .into_generator();
    let refused = json!({ "description": "The reason why the request was refused", "content": content(generator.subschema_for::<ErrorResponse>()) });
    let mut paths = json!({});
    for route in routes().into_iter().filter(|route| route.path.starts_with("/v1")) {
        paths[route.path.replace('*', "")][route.method.as_str().to_lowercase()] = operation(&route, &mut generator);
    }
    let key = "Requests with the same key are applied only once, and get the same response.";
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "Stepwell",
            "version": env!("CARGO_PKG_VERSION"),
            "description": "The HTTP API. Webhooks and `/mcp` have their senders' own formats, and are not listed.",
        },
        "security": [{ "key": [] }],
        "paths": paths,
        "components": {
            "securitySchemes": { "key": { "type": "http", "scheme": "bearer" } },
            "parameters": { "IdempotencyKey": { "name": "Idempotency-Key", "in": "header", "description": key, "schema": { "type": "string" } } },
            "responses": { "Refused": refused },
            "schemas": generator.take_definitions(true),
        },
    })
}

fn content(schema: Schema) -> Value {
    json!({ "application/json": { "schema": schema } })
}

fn operation(Route { id, summary, method, path, need, parts, .. }: &Route, generator: &mut SchemaGenerator) -> Value {
    let in_path = path.split('/').filter_map(|part| Some(part.strip_prefix('{')?.trim_matches(['*', '}'])));
    let mut parameters = Vec::from_iter(
        in_path.map(|name| json!({ "name": name, "in": "path", "required": true, "schema": { "type": "string" } })),
    );
    if method == Method::POST {
        parameters.push(json!({ "$ref": "#/components/parameters/IdempotencyKey" }));
    }
    let key = match need {
        RequiredAccess::Role(role) => format!("The key needs at least the role {}.", label(role)),
        RequiredAccess::Tasks => "The key needs the role worker, or at least developer.".to_owned(),
        RequiredAccess::PlatformAdmin => "The key must be that of a platform admin.".to_owned(),
    };
    let refused = json!({ "$ref": "#/components/responses/Refused" });
    let mut operation = json!({
        "operationId": id, "summary": summary, "description": key, "tags": [path.split('/').nth(2)],
        "responses": { "4XX": refused, "503": refused },
    });
    for (part, describe) in parts {
        let schema = describe(generator);
        match part {
            Part::Query => parameters.extend(query_parameters(&schema)),
            Part::Body => operation["requestBody"] = json!({ "content": content(schema) }),
            Part::Response(status) => {
                operation["responses"][status.as_str()] =
                    json!({ "description": status.canonical_reason(), "content": content(schema) });
            }
            Part::Events => {
                operation["responses"]["200"] =
                    json!({ "description": "OK", "content": { "text/event-stream": { "schema": schema } } });
            }
        }
    }
    operation["parameters"] = parameters.into();
    operation
}

/// Returns a query parameter for each field of `schema`. An optional parameter can be omitted but cannot be null, so
/// the null type is removed.
fn query_parameters(schema: &Schema) -> impl Iterator<Item = Value> {
    schema.get("properties").and_then(Value::as_object).into_iter().flat_map(Map::iter).map(|(name, field)| {
        let mut schema = field.pointer("/anyOf/0").unwrap_or(field).clone();
        if let Some(first) = schema.pointer("/type/0").cloned() {
            schema["type"] = first;
        }
        json!({ "name": name, "in": "query", "schema": schema })
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn operation_ids_are_unique() {
        let mut seen = std::collections::BTreeSet::new();
        for route in super::routes() {
            assert!(seen.insert(route.id.clone()), "two routes have the id {}", route.id);
        }
    }

    #[test]
    fn the_copy_in_schemas_is_current() {
        let copy: serde_json::Value = serde_json::from_str(include_str!("../../../../schemas/openapi.json")).unwrap();
        assert!(copy == super::openapi(), "run `cargo run -- openapi > schemas/openapi.json`");
    }
}
