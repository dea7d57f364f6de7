//! Reads the specs of a daemon, and checks them against each other.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use weir_core::Registry;
use weir_spec::{Mode, Plan, Spec};

use crate::error::{Incompatibility, SystemError};
use crate::group::find_phase_boundary;
use crate::settings::Settings;

/// A spec with its parameters, and its plan.
pub(super) struct LoadedSpec {
    pub spec: Spec,
    pub plan: Plan,
}

/// Returns `path` itself, or if it is a directory, its `.toml` files in name order.
///
/// # Errors
/// Fails if the directory cannot be read.
pub fn list_spec_files(path: &Path) -> Result<Vec<PathBuf>, SystemError> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let convert_error = |source: io::Error| Incompatibility::UnreadableDirectory {
        directory: path.into(),
        source,
    };
    let mut files = Vec::new();
    for entry in path.read_dir().map_err(convert_error)? {
        let entry = entry.map_err(convert_error)?;
        let file = entry.path();
        let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
        if !is_hidden
            && file
                .extension()
                .is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
        {
            files.push(file);
        }
    }
    files.sort();
    Ok(files)
}

/// Describes each resource of `plan` that no other spec may use.
fn list_exclusive_resources(plan: &Plan) -> Vec<String> {
    let mut resources = vec![format!("the system `{}`", plan.name.to_lowercase())];
    for node in &plan.nodes {
        if !node.built.properties.granularities.is_empty() {
            resources.push(format!("the tables `{}.{}.*`", plan.name, node.name).to_lowercase());
        }
    }
    for node in &plan.nodes {
        if let Some(path) = &node.built.properties.output_path
            && let Ok(path) = std::path::absolute(path)
        {
            resources.push(format!("the file {}", path.display()));
        }
    }
    resources
}

/// Loads all specs of `settings`, by system name.
pub(super) fn load_specs(
    settings: &Settings,
    registry: &Registry,
) -> Result<BTreeMap<String, LoadedSpec>, SystemError> {
    let mut files = Vec::new();
    for path in &settings.specs {
        files.extend(list_spec_files(path)?);
    }
    let specs: Vec<Spec> = files.iter().map(Spec::read).collect::<Result<_, _>>()?;
    let mut systems = BTreeMap::new();
    let mut resource_owners = BTreeMap::new();
    for (file, template) in files.iter().zip(&specs) {
        let mut spec = template.clone().mode(Mode::Serve);
        for (name, value) in &settings.params {
            // A parameter that no spec uses is passed to all of them, so that it is reported.
            if template.uses_param(name) || !specs.iter().any(|other| other.uses_param(name)) {
                spec = spec.param(name, value);
            }
        }
        let plan = spec.load(registry)?;
        if settings.is_shared
            && let Err(error) = find_phase_boundary(&plan)
        {
            let reason = plan.secrets.redact_for_display(&error.to_string());
            return Err(Incompatibility::NotShareable {
                spec: file.clone(),
                reason,
            }
            .into());
        }
        for resource in list_exclusive_resources(&plan) {
            if let Some(first) = resource_owners.insert(resource.clone(), file) {
                let resource = plan.secrets.redact_for_display(&resource);
                return Err(Incompatibility::DuplicateResource {
                    first: first.clone(),
                    second: file.clone(),
                    resource,
                }
                .into());
            }
        }
        systems.insert(plan.name.clone(), LoadedSpec { spec, plan });
    }
    if systems.is_empty() {
        return Err(Incompatibility::NoSpecs.into());
    }
    Ok(systems)
}
