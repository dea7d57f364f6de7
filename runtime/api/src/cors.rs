//! Cross-origin resource sharing, for browser pages that call the routes under `/v1`.

use actix_web::http::header::{self, HeaderValue};
use actix_web::http::{Method, Uri};
use actix_web::{HttpRequest, HttpResponse};
use weir_daemon::Incompatibility;

const ANY_ORIGIN: &str = "*";
const EXPOSED_HEADERS: &str = "Retry-After, Weir-Rejected, Weir-Release, Weir-Through";
const PREFLIGHT_MAX_AGE_SECONDS: u32 = 600;

/// The origins whose pages may read responses. Weir uses no cookies, so a page still needs a token.
pub struct CorsPolicy {
    /// In lowercase, as browsers send them.
    origins: Vec<String>,
}

/// Returns whether a browser can send `text` as `Origin`: a scheme, a host and an optional port.
fn is_origin(text: &str) -> bool {
    let Ok(uri) = text.parse::<Uri>() else {
        return false;
    };
    let (Some(scheme), Some(authority)) = (uri.scheme_str(), uri.authority()) else {
        return false;
    };
    let has_default_port = matches!(
        (scheme, uri.port_u16()),
        ("http", Some(80)) | ("https", Some(443))
    );
    text == format!("{scheme}://{authority}") && !text.contains(['*', '@']) && !has_default_port
}

impl CorsPolicy {
    pub fn new(origins: &[String]) -> Result<Self, Incompatibility> {
        let origins: Vec<_> = origins.iter().map(|text| text.to_lowercase()).collect();
        match origins
            .iter()
            .find(|text| *text != ANY_ORIGIN && !is_origin(text))
        {
            Some(text) => Err(Incompatibility::InvalidAccess {
                reason: format!(
                    "`{text}` in `cors_origins` is not an origin; write `*`, or a scheme and a \
                     host without a path or a default port, as in `https://app.example.com`"
                ),
            }),
            None => Ok(Self { origins }),
        }
    }

    fn applies_to(&self, request: &HttpRequest) -> bool {
        !self.origins.is_empty() && request.path().starts_with("/v1/")
    }

    fn find_allowed_origin<'a>(&self, request: &'a HttpRequest) -> Option<&'a HeaderValue> {
        let origin = request.headers().get(header::ORIGIN)?;
        let mut allowed = self.origins.iter();
        allowed
            .any(|text| text == ANY_ORIGIN || text.as_bytes() == origin.as_bytes())
            .then_some(origin)
    }

    /// Returns the response to a preflight request from an allowed origin, which has no token.
    pub fn answer_preflight(&self, request: &HttpRequest) -> Option<HttpResponse> {
        let headers = request.headers();
        let is_preflight = request.method() == Method::OPTIONS
            && headers.contains_key(header::ACCESS_CONTROL_REQUEST_METHOD);
        if !is_preflight || !self.applies_to(request) {
            return None;
        }
        self.find_allowed_origin(request)?;
        let mut response = HttpResponse::NoContent();
        response
            .insert_header((header::ACCESS_CONTROL_ALLOW_METHODS, "GET, POST, DELETE"))
            .insert_header((header::ACCESS_CONTROL_MAX_AGE, PREFLIGHT_MAX_AGE_SECONDS));
        if let Some(names) = headers.get(header::ACCESS_CONTROL_REQUEST_HEADERS) {
            response.insert_header((header::ACCESS_CONTROL_ALLOW_HEADERS, names));
        }
        Some(response.finish())
    }

    /// Lets the page that sent `request` read `response`, if its origin is allowed.
    pub fn add_headers(&self, request: &HttpRequest, response: &mut HttpResponse) {
        if !self.applies_to(request) {
            return;
        }
        let headers = response.headers_mut();
        headers.append(header::VARY, HeaderValue::from_static("Origin"));
        if let Some(origin) = self.find_allowed_origin(request) {
            headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin.clone());
            let names = HeaderValue::from_static(EXPOSED_HEADERS);
            headers.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, names);
        }
    }
}
