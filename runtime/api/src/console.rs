//! Serves the embedded files of the web console. They contain no data, so they need no token.

use actix_web::{HttpResponse, web};

/// The console may load only its own files, and no other site may frame it.
const CONTENT_SECURITY_POLICY: &str =
    "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

#[derive(Clone, Copy)]
struct StaticFile {
    name: &'static str,
    content: &'static str,
}

macro_rules! embed_files {
    ($($name:literal),* $(,)?) => {
        &[$(StaticFile { name: $name, content: include_str!(concat!("../console/", $name)) }),*]
    };
}

const FILES: &[StaticFile] = embed_files![
    "index.html",
    "icon.svg",
    "style.css",
    "api.js",
    "app.js",
    "cell.js",
    "chart.js",
    "controls.js",
    "dom.js",
    "graph.js",
    "layout.js",
    "overview.js",
    "plot.js",
    "rejected.js",
    "table.js",
    "values.js",
];

impl StaticFile {
    fn get_url_path(self) -> String {
        match self.name {
            "index.html" => "/".to_owned(),
            name => format!("/console/{name}"),
        }
    }

    fn to_response(self) -> HttpResponse {
        let content_type = match self.name.rsplit('.').next() {
            Some("html") => "text/html; charset=utf-8",
            Some("css") => "text/css; charset=utf-8",
            Some("svg") => "image/svg+xml",
            _ => "text/javascript; charset=utf-8",
        };
        HttpResponse::Ok()
            .insert_header(("Content-Security-Policy", CONTENT_SECURITY_POLICY))
            .insert_header(("X-Content-Type-Options", "nosniff"))
            .insert_header(("Cache-Control", "no-cache"))
            .content_type(content_type)
            .body(self.content)
    }
}

pub fn register_routes(config: &mut web::ServiceConfig) {
    for &file in FILES {
        let handler = move || std::future::ready(file.to_response());
        config.route(&file.get_url_path(), web::get().to(handler));
    }
}
