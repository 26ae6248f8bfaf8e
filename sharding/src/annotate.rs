//! Annotations from the command line: `--mesh x=2,y=4` and `--shard NAME=x,_,y`.

use std::sync::Arc;

use itertools::Itertools;
use xlift_hlo::{DimSharding, Error, Mesh, Module, Result, Sharding, Type, bail, ensure};

use crate::survey::Survey;

/// Annotates the parameters of a module that has no annotations.
///
/// `names` are those of its parameters. Each of `shards` is `NAME=SPEC`, where SPEC has an entry for each
/// dimension: an axis, axes joined by `+` from major to minor, `_` for a whole dimension, or `?` for one
/// that is left to propagation. Dimensions past the end of SPEC are whole.
pub fn annotate(
    module: &mut Module,
    names: &[impl AsRef<str>],
    mesh: Option<&str>,
    shards: &[impl AsRef<str>],
) -> Result<()> {
    let mesh = match mesh {
        Some(text) => parse_mesh(text).map_err(|error| {
            error.context(format_args!("bad mesh `{text}`")).or_help("write it as in `--mesh x=2,y=4`")
        })?,
        None if shards.is_empty() => return Ok(()),
        None => return Err(Error::new("a sharding needs a mesh").help("add one, such as `--mesh x=2,y=4`")),
    };
    if !Survey::of(module)?.is_open() {
        return Err(Error::new("the program has sharding annotations of its own")
            .help("leave out `--mesh` and `--shard`"));
    }
    ensure!(
        !shards.is_empty(),
        "the mesh {mesh} shards nothing: add `--shard NAME=SPEC`, or use `--shards {}` instead",
        mesh.size()
    );
    let mut seen = Vec::new();
    for text in shards.iter().map(AsRef::as_ref) {
        let mut apply = || {
            let Some((name, spec)) = text.rsplit_once('=') else {
                bail!("expected NAME=SPEC, such as `arg0=x,_`")
            };
            let Some(index) = names.iter().position(|candidate| candidate.as_ref() == name) else {
                let known = names.iter().map(AsRef::as_ref).join(", ");
                return Err(
                    Error::new(format!("there is no input `{name}`")).help(format!("the inputs are {known}"))
                );
            };
            ensure!(!seen.contains(&index), "`{name}` already has one");
            seen.push(index);
            module.param_shardings[index] =
                Some(parse_spec(&mesh, spec, module.main.ty(module.main.params()[index]))?);
            Ok(())
        };
        apply().map_err(|error| {
            error
                .context(format_args!("bad sharding `{text}`"))
                .or_help("give each dimension its own axes of the mesh, or `_`, as in `--shard arg0=x,_`")
        })?;
    }
    Ok(())
}

fn parse_mesh(text: &str) -> Result<Arc<Mesh>> {
    let axis = |entry| {
        let (name, size) = str::split_once(entry, '=')?;
        let name = name.trim();
        let is_word =
            name.starts_with(char::is_alphabetic) && name.chars().all(|c| c.is_alphanumeric() || c == '_');
        Some((name, size.trim().parse().ok().filter(|_| is_word)?))
    };
    let Some(axes) = text.split(',').map(axis).collect::<Option<Vec<_>>>() else {
        bail!("expected names and sizes")
    };
    let mesh = Mesh::new(axes);
    mesh.check().map(|()| mesh.into())
}

fn parse_spec(mesh: &Arc<Mesh>, spec: &str, ty: &Type) -> Result<Sharding> {
    let dim = |entry: &str| match entry.trim() {
        entry @ ("_" | "?") => Ok(DimSharding { axes: Vec::new(), open: entry == "?" }),
        entry => Ok(DimSharding {
            axes: entry.split('+').map(|name| mesh.axis(name.trim())).collect::<Result<_>>()?,
            open: false,
        }),
    };
    let mut dims: Vec<DimSharding> = spec.split_terminator(',').map(dim).collect::<Result<_>>()?;
    dims.resize(dims.len().max(ty.rank()), DimSharding::default());
    let sharding = Sharding { mesh: mesh.clone(), dims };
    sharding.check(ty).map(|()| sharding)
}
