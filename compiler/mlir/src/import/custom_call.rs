//! The custom calls that JAX and TensorFlow emit.

use xlift_hlo::{DType, Error, HostCall, Op, Result, Routine, Type, Value, Values};

use super::reduction::{pairs, scalars};
use super::site::Site;
use super::{Importer, chlo, contraction, tensor, token};
use crate::ir::{Attribute, Ty, TyKind};

impl<'p, 'a> Importer<'p, 'a> {
    pub(super) fn custom_call(&mut self, site: &Site<'_, 'p, 'a>) -> Result<Values> {
        let (b, target) = (site.b, site.text("call_target_name")?);
        // Operands that only give the results' shapes come last.
        let shapes = site.dims("indices_of_shape_operands")?.len();
        let (operands, shapes) = site.operands.split_at(site.operands.len().saturating_sub(shapes));
        let site = &Site { operands: operands.into(), ..site.clone() };
        match target {
            "Sharding"
            | "LayoutConstraint"
            | "annotate_device_placement"
            | "MoveToHost"
            | "MoveToDevice"
            | "xla.sdy.FuncResultSharding" => Ok(site.operands.clone()),
            "SPMDFullToShardShape" | "SPMDShardToFullShape" => self.manual_border(site, target),
            "AllocateBuffer" => result_types(site, shapes)?.iter().map(|(_, ty)| b.full(ty, 0)).collect(),
            "shape_assertion" => shape_assertion(site).map(|()| Values::new()),
            "stablehlo.dynamic_reduce_window" => self.dynamic_reduce_window(site),
            "stablehlo.dynamic_top_k" => {
                let [x, k] = site.operands()?;
                b.push(Op::TopK(site.known_sizes(k)?.iter().sum()), &[x])
            }
            "stablehlo.dynamic_rng_bit_generator" => {
                let [state, shape] = site.operands()?;
                tensor::random_bits(
                    site,
                    state,
                    &Type::new(site.result_ty(1)?.dtype()?, &site.known_sizes(shape)?),
                )
            }
            "ApproxTopK" | "stablehlo.dynamic_approx_top_k" => self.approximate_top_k(site, shapes),
            "xlift.callback" => callback(site, shapes),
            _ if target.starts_with("check.") => self.check(site, target),
            "cpu_lgamma_ffi" => Ok([b.lgamma(site.operands::<1>()?[0])?][..].into()),
            "cpu_digamma_ffi" => Ok([b.digamma(site.operands::<1>()?[0])?][..].into()),
            _ => library_call(site, target, shapes),
        }
    }

    fn dynamic_reduce_window(&mut self, site: &Site<'_, 'p, 'a>) -> Result<Values> {
        let (operands, geometry) = site.first(site.operands.len().saturating_sub(5))?;
        let &[sizes, strides, base_dilations, dilations, padding] = geometry else {
            return Err(site.error("five operands must describe the window"));
        };
        let steps =
            [site.known_sizes(strides)?, site.known_sizes(base_dilations)?, site.known_sizes(dilations)?];
        let window = contraction::window(site, &site.known_sizes(sizes)?, steps, &site.known(padding)?)?;
        let combiner = self.called_region(site, scalars(site.b, operands))?;
        site.b.push(Op::ReduceWindow { window, combiner }, operands)
    }

    /// Gives the exact answer: the start of a full sort.
    fn approximate_top_k(&mut self, site: &Site<'_, 'p, 'a>, shapes: &[Value]) -> Result<Values> {
        let (b, inputs) = (site.b, &site.operands[..site.operands.len() / 2]);
        let dim = site.structure("mhlo.backend_config").size("reduction_dim")?;
        let less = self.called_region(site, pairs(b, inputs))?;
        let sorted = b.push(Op::Sort { dim, less }, inputs)?;
        let keep = |(x, (_, ty)): (Value, (_, Type))| b.slice(x, ty.dims.iter().map(|&size| 0..size));
        sorted.into_iter().zip(result_types(site, shapes)?).map(keep).collect()
    }
}

/// Each result as declared, and with the shape that an operand gives it, if one does.
fn result_types<'p>(site: &Site<'_, 'p, '_>, shapes: &[Value]) -> Result<Vec<(&'p Ty, Type)>> {
    let mut leaves = Vec::new();
    site.op.results.iter().for_each(|&result| site.document.ty(result).collect_leaves(&mut leaves));
    let shaped = |(i, declared): (usize, &'p Ty)| {
        let ty = match shapes.get(i) {
            Some(&shape) if !declared.is_static() => Type::new(declared.dtype()?, &site.known_sizes(shape)?),
            _ => declared.to_static()?,
        };
        ty.check_limits().map(|()| (declared, ty))
    };
    leaves.into_iter().enumerate().map(shaped).collect()
}

fn shape_assertion(site: &Site<'_, '_, '_>) -> Result<()> {
    let (b, (condition, details)) = (site.b, site.first(1)?);
    let mut message = site.text("error_message")?.to_owned();
    let holds = b.evaluate(condition[0]).filter(|known| *known.ty() == Type::scalar(DType::Bool));
    match holds.map(|known| known.bits(0) != 0) {
        None => b.push(Op::Assert(message.into()), condition).map(drop),
        Some(true) => Ok(()),
        Some(false) => {
            for (i, &detail) in details.iter().enumerate().take(xlift_hlo::MAX_RANK) {
                if let [value] = site.known(detail)?[..] {
                    message = message.replace(&format!("{{{i}}}"), &value.to_string());
                }
            }
            Err(Error::new(message)
                .help("give inputs whose shapes fit those that the program was exported for"))
        }
    }
}

/// Tokens only order callbacks, which their effects already do.
fn callback(site: &Site<'_, '_, '_>, shapes: &[Value]) -> Result<Values> {
    let is_token = |ty: &Ty| *ty.kind() == TyKind::Token;
    let id = site.fields().required("backend_config", "a number", |config| config.as_str()?.parse().ok())?;
    let mut declared = Vec::new();
    site.op.operands.iter().for_each(|&operand| site.document.ty(operand).collect_leaves(&mut declared));
    let operands: Values =
        site.operands.iter().zip(&declared).filter(|(_, ty)| !is_token(ty)).map(|(&x, _)| x).collect();
    let types = result_types(site, shapes)?;
    let has_effects = site.flag("has_side_effect") || operands.len() < site.operands.len();
    let results =
        types.iter().filter(|(declared, _)| !is_token(declared)).map(|(_, ty)| ty.clone()).collect();
    let call = HostCall { routine: Routine::Callback { id, has_effects }, results };
    let mut returned = site.b.push(Op::Host(call.into()), &operands)?.into_iter();
    Ok(types
        .iter()
        .filter_map(|(ty, _)| if is_token(ty) { Some(token(site.b)) } else { returned.next() })
        .collect())
}

fn library_call(site: &Site<'_, '_, '_>, target: &str, shapes: &[Value]) -> Result<Values> {
    if let Some(name) = crate::stablehlo_name(target)
        && let Some(results) = chlo::named(site, name, site.structure("mhlo.attributes"))?
    {
        return Ok(results);
    }
    if target == "TopK" {
        return site.b.push(Op::TopK(site.result_dims()?.last().copied().unwrap_or(0)), &site.operands);
    }
    let attribute = |name: &str| {
        ["mhlo.backend_config", "backend_config"]
            .iter()
            .find_map(|key| site.structure(key).get(name)?.as_int())
    };
    let config = site.get("backend_config").and_then(Attribute::as_str).unwrap_or_default();
    let mut results = site.b.linalg_call(target, &attribute, config, &site.operands)?.ok_or_else(|| {
        let help = if target.contains("callback") {
            "a Python callback runs only inside JAX: remove it, or run the function with JAX_PLATFORMS=xlift,cpu"
        } else {
            "export the program for the CPU platform, with no foreign functions; in JAX, call one on arrays that are \
             on jax.devices(\"cpu\")"
        };
        Error::new(format!("the custom call @{} is not supported", target.escape_debug())).help(help)
    })?;
    // An SVD with no vectors still has results for them, of whichever shape it declares.
    if target.contains("ges") && attribute("mode") == Some(b'N'.into()) {
        for (result, (_, ty)) in results.iter_mut().zip(result_types(site, shapes)?).take(4).skip(2) {
            *result = site.b.full(&ty, 0)?;
        }
    }
    Ok(results)
}
