//! The OpenAPI document, generated from the handlers' `#[utoipa::path]` and from the types.

use std::sync::LazyLock;

use utoipa::{
    OpenApi, PartialSchema,
    openapi::{
        self, Content, Info, Ref, RefOr, Required, ResponseBuilder, Schema,
        path::Operation,
        security::{HttpAuthScheme, HttpBuilder, SecurityScheme},
    },
};

use super::{
    alerts, audit, dead, metrics, plugins, publish, state, status, switches, trace,
    types::{Envelope, ErrorBody},
};

/// It is generated when it is first asked for.
pub(super) static YAML: LazyLock<String> = LazyLock::new(|| {
    let yaml = document().to_yaml();
    quote_on(&yaml.expect("the document holds only what YAML can express"))
});

/// A switch has a field named `on`. utoipa writes YAML 1.2, where that needs no quotes, but many
/// tools read YAML 1.1, where it would mean `true`.
fn quote_on(yaml: &str) -> String {
    yaml.replace("  on:\n", "  'on':\n")
        .replace("- on\n", "- 'on'\n")
}

const DESCRIPTION: &str =
    "The HTTP API of an Andon host. A token is needed only where the config has `[tokens]`.";

#[derive(OpenApi)]
#[openapi(
    paths(
        publish::events,
        publish::system,
        trace::show,
        status::show,
        state::list,
        plugins::list,
        plugins::command,
        dead::list,
        dead::groups,
        dead::show,
        dead::replay,
        dead::discard,
        alerts::list,
        alerts::show,
        alerts::clear,
        switches::list,
        switches::set,
        audit::list,
        metrics::show,
        status::alive,
        status::ready,
    ),
    components(schemas(Envelope)),
    security((), ("token" = [])),
)]
struct Routes;

fn document() -> openapi::OpenApi {
    let mut document = Routes::openapi();
    document.info = Info::new("Andon", "1");
    document.info.description = Some(DESCRIPTION.to_owned());

    let components = document.components.get_or_insert_default();
    let token = HttpBuilder::new()
        .scheme(HttpAuthScheme::Bearer)
        .description(Some(
            "The publish token may only publish. The admin token may do everything.",
        ));
    components.add_security_scheme("token", SecurityScheme::Http(token.build()));
    let refused = ResponseBuilder::new()
        .description("A refusal. 503 comes with Retry-After.")
        .content("application/json", Content::new(Some(ErrorBody::schema())));
    components
        .responses
        .insert("Refused".to_owned(), refused.into());

    for path in document.paths.paths.values_mut() {
        path.get.iter_mut().chain(&mut path.post).for_each(complete);
    }
    document
}

fn complete(operation: &mut Operation) {
    // utoipa takes these from the handler's name, module and doc comment. Generated clients would
    // name their methods after them, and so change whenever a handler is renamed.
    operation.operation_id = None;
    operation.tags = None;
    operation.description = None;

    if let Some(RefOr::T(body)) = &mut operation.request_body
        && body.required != Some(Required::True)
    {
        for content in body.content.values_mut() {
            if let RefOr::T(content) = content {
                forbid_null(content);
            }
        }
    }

    let refused = Ref::from_response_name("Refused");
    operation
        .responses
        .responses
        .insert("default".to_owned(), refused.into());
}

/// utoipa describes an optional body as "null, or the type". It may be left out, but the host
/// refuses null.
fn forbid_null(content: &mut Content) {
    if let Some(RefOr::T(Schema::OneOf(choices))) = &content.schema {
        let named = choices
            .items
            .iter()
            .find(|choice| matches!(choice, RefOr::Ref(_)));
        content.schema = named.cloned();
    }
}
