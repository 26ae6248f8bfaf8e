//! Shardy's annotations and manual regions, and their older forms with `mhlo.sharding` strings.

use std::sync::Arc;

use itertools::Itertools;
use xlift_hlo::{
    Axis, Builder, DimSharding, Error, Manual, Mesh, Op, OpSharding, Result, Sharding, Value, Values, bail,
    ensure,
};

use super::site::Site;
use super::{Importer, one};
use crate::Port;
use crate::ir::{Attribute, AxisRef, Dictionary, MeshSpec};

impl<'p, 'a> Importer<'p, 'a> {
    /// Applies the annotation on an op, if it has one, to its results.
    pub(super) fn annotate(&mut self, site: &Site<'_, 'p, 'a>, results: &mut [Value]) -> Result<()> {
        let attributes = &site.op.attributes;
        if !attributes.iter().any(|(name, _)| matches!(name, "sdy.sharding" | "mhlo.sharding")) {
            return Ok(());
        }
        let open =
            site.get("backend_config").and_then(Attribute::as_str).map_or(Vec::new(), unspecified_dims);
        for (i, result) in results.iter_mut().enumerate() {
            if let Some(mut sharding) = self.annotation(site.b, attributes, i, *result)? {
                sharding.dims.iter_mut().enumerate().for_each(|(d, dim)| dim.open |= open.contains(&d));
                *result = site.b.op(Op::Shard(sharding.into()), &[*result])?;
            }
        }
        Ok(())
    }

    pub(super) fn port_shardings(
        &mut self,
        b: &Builder,
        ports: &[Port<'a>],
        values: &[Value],
    ) -> Result<Vec<Option<Sharding>>> {
        ports
            .iter()
            .zip(values)
            .map(|(port, &value)| self.annotation(b, &port.attributes, 0, value))
            .collect()
    }

    pub(super) fn annotate_ports(
        &mut self,
        b: &Builder,
        ports: &[Port<'a>],
        values: &mut [Value],
    ) -> Result<()> {
        for (sharding, value) in self.port_shardings(b, ports, values)?.into_iter().zip(values) {
            if let Some(sharding) = sharding {
                *value = b.op(Op::Shard(sharding.into()), &[*value])?;
            }
        }
        Ok(())
    }

    /// The sharding that some attributes give `value`, which is result number `index` of their owner.
    fn annotation(
        &self,
        b: &Builder,
        attributes: &Dictionary<'a>,
        index: usize,
        value: Value,
    ) -> Result<Option<Sharding>> {
        let sharding = match (attributes.get("sdy.sharding"), attributes.get("mhlo.sharding")) {
            (Some(Attribute::Array(each)), _) => {
                each.get(index).map(|one| self.sharding(one)).transpose()?.filter(is_placed)
            }
            (Some(only), _) => Some(self.sharding(only)?).filter(is_placed),
            (_, Some(Attribute::String(text))) if text.windows(6).any(|word| word == b"manual") => None,
            (_, Some(Attribute::String(bytes))) => {
                op_sharding(bytes)?.element(index)?.to_sharding(b.rank(value))?
            }
            _ => None,
        };
        // Tokens have no rank of their own, and on a single device a sharding need not give one.
        let sharding = sharding.filter(|sharding| !sharding.dims.is_empty() || b.rank(value) == 0);
        sharding.iter().try_for_each(|sharding| sharding.check(&b.ty(value)))?;
        Ok(sharding)
    }

    pub(super) fn sharding_constraint(&mut self, site: &Site<'_, 'p, 'a>) -> Result<Values> {
        let [x] = site.operands()?;
        match self.sharding(site.fields().required("sharding", "a sharding", Some)?)? {
            sharding if sharding.mesh.axes.is_empty() => Ok(one(x)),
            sharding => site.b.push(Op::Shard(sharding.into()), &[x]),
        }
    }

    pub(super) fn manual_computation(&mut self, site: &Site<'_, 'p, 'a>) -> Result<Values> {
        let b = site.b;
        let mut manual = self.manual_signature(site)?;
        let slice = |(&x, sharding): (&Value, &Sharding)| {
            let ty = b.ty(x);
            sharding.check(&ty)?;
            Ok(ty.with_dims(
                &ty.dims.iter().zip(manual.parts(sharding)).map(|(size, parts)| size / parts).collect_vec(),
            ))
        };
        let params = site.operands.iter().zip(&manual.operands).map(slice).collect::<Result<_>>()?;
        let closure = self.closure(b, &site.op.regions)?;
        manual.body = self.close(b, site.region(0)?, params, &closure, false)?.into();
        manual.operands.extend(closure.operands.iter().map(|&x| Sharding::replicated(b.rank(x))));
        for (sharding, ty) in manual.results.iter_mut().zip(manual.body.result_types()) {
            fit_token(sharding, ty.rank());
        }
        b.push(Op::Manual(manual.into()), &[&site.operands[..], &closure.operands].concat())
    }

    /// A manual computation with no body yet.
    fn manual_signature(&self, site: &Site<'_, 'p, 'a>) -> Result<Manual> {
        let list = |name| site.fields().required(name, "a list", Attribute::as_array);
        let shardings = |name| list(name)?.iter().map(|one| self.sharding(one)).collect::<Result<Vec<_>>>();
        let (mut operands, results) = (shardings("in_shardings")?, shardings("out_shardings")?);
        operands
            .iter_mut()
            .zip(&site.operands)
            .for_each(|(sharding, &x)| fit_token(sharding, site.b.rank(x)));
        let meshes = operands.iter().chain(&results).map(|sharding| &sharding.mesh);
        let axes = match meshes.chain(self.meshes.values()).find(|mesh| !mesh.axes.is_empty()) {
            Some(_) if operands.is_empty() && results.is_empty() => Vec::new(),
            Some(mesh) => {
                let index = |name: &Attribute<'_>| Ok(mesh.axis(name.as_str().unwrap_or_default())?.index);
                list("manual_axes")?.iter().map(index).collect::<Result<_>>()?
            }
            None => Vec::new(),
        };
        Ok(Manual { body: xlift_hlo::Func::default().into(), operands, results, axes })
    }

    /// The custom calls that enter and leave manual code, each as a manual computation that does nothing.
    pub(super) fn manual_border(&mut self, site: &Site<'_, 'p, 'a>, target: &str) -> Result<Values> {
        let (b, [x]) = (site.b, site.operands()?);
        let (entering, given, declared) = (target == "SPMDFullToShardShape", b.dims(x), site.result_dims()?);
        let sharding = if entering {
            b.func().producer(x).and_then(|node| {
                if let Op::Shard(sharding) = &node.op { Some((**sharding).clone()) } else { None }
            })
        } else {
            self.annotation(b, &site.op.attributes, 0, x)?
        };
        let Some(sharding) = sharding.filter(|_| given != declared) else { return Ok(one(x)) };
        let (whole, slice) = if entering { (given, declared) } else { (declared, given) };
        // The manual axes are the major ones that account for the change in shape.
        let mut axes = Vec::new();
        for (dim, (mut size, &wanted)) in sharding.dims.iter().zip(whole.into_iter().zip(&slice)) {
            for axis in &dim.axes {
                if size > wanted {
                    size /= axis.size;
                    axes.push(axis.index);
                }
            }
        }
        let mut inner = sharding.clone();
        inner.dims.iter_mut().for_each(|dim| dim.axes.clear());
        let (operands, results) =
            if entering { (vec![sharding], vec![inner]) } else { (vec![inner], vec![sharding]) };
        let ty = b.ty(x).with_dims(&slice);
        ty.check_limits()?;
        let body = b.region([ty], |_, args| Ok([args[0]]))?;
        b.push(Op::Manual(Manual { body, operands, results, axes }.into()), &[x])
    }

    fn sharding(&self, attribute: &Attribute<'a>) -> Result<Sharding> {
        let Attribute::Sharding(spec) = attribute else { bail!("an attribute here must be a sharding") };
        ensure!(!spec.unreduced, "shardings with unreduced axes are not supported");
        let mesh = self.mesh(&spec.mesh)?;
        let dim = |(axes, open): &(Vec<AxisRef<'_>>, bool)| {
            Ok(DimSharding {
                axes: axes.iter().map(|name| axis(&mesh, name)).collect::<Result<_>>()?,
                open: *open,
            })
        };
        Ok(Sharding { dims: spec.dims.iter().map(dim).collect::<Result<_>>()?, mesh })
    }

    /// A mesh by name, in Shardy's form or in StableHLO's.
    pub(super) fn mesh(&self, attribute: &Attribute<'a>) -> Result<Arc<Mesh>> {
        match (attribute, attribute.as_str()) {
            (Attribute::Mesh(spec), _) => mesh(spec),
            (Attribute::Dictionary(fields), _) => {
                let axes =
                    fields.get("axes").and_then(|axes| axes.as_array()?.iter().map(MeshSpec::axis).collect());
                let devices = fields.get("device_ids").and_then(Attribute::as_ints).unwrap_or_default();
                mesh(&MeshSpec {
                    axes: axes.ok_or_else(|| Error::new("a mesh's axes need names and sizes"))?,
                    devices,
                })
            }
            (_, name) => {
                let name = name.unwrap_or_default();
                self.meshes
                    .get(name)
                    .cloned()
                    .ok_or_else(|| Error::new(format!("the mesh @{name} is not defined")))
            }
        }
    }
}

/// Whether a sharding says anything. JAX gives an empty mesh to a tensor that it has not placed.
fn is_placed(sharding: &Sharding) -> bool {
    *sharding.mesh != Mesh::default()
}

/// Gives a token's sharding the one dimension of the tensor that stands for it.
fn fit_token(sharding: &mut Sharding, rank: usize) {
    if sharding.dims.is_empty() {
        sharding.dims.resize(rank, DimSharding::default());
    }
}

fn mesh(spec: &MeshSpec<'_>) -> Result<Arc<Mesh>> {
    // A negative number becomes a huge one, which the check refuses.
    let mut mesh = Mesh::new(spec.axes.iter().map(|(name, size)| (&**name, *size as usize)));
    mesh.devices = spec.devices.iter().map(|&device| device as usize).collect();
    mesh.check().map(|()| mesh.into())
}

pub(super) fn axis(mesh: &Mesh, spec: &AxisRef<'_>) -> Result<Axis> {
    let whole = mesh.axis(&spec.name)?;
    let Some((before, size)) = spec.part else { return Ok(whole) };
    let divides = before > 0 && size > 0 && whole.size.is_multiple_of(before.saturating_mul(size) as usize);
    ensure!(divides, "({before}){size} is not a part of the axis {:?}, of size {}", spec.name, whole.size);
    Ok(Axis { before: before as usize, size: size as usize, ..whole })
}

fn op_sharding(bytes: &[u8]) -> Result<OpSharding> {
    match str::from_utf8(bytes) {
        Ok(text) if text.starts_with('{') => text.parse(),
        _ => OpSharding::decode(bytes),
    }
}

/// The numbers in a backend configuration of the form `unspecified_dims=[0,2]`.
fn unspecified_dims(config: &str) -> Vec<usize> {
    let list = config.strip_prefix("unspecified_dims=[").unwrap_or_default().trim_end_matches(']');
    list.split(',').filter_map(|number| number.trim().parse().ok()).collect()
}
