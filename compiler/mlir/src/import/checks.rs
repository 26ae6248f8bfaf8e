//! The checks of StableHLO's test programs, as ops and as custom calls.

use xlift_hlo::{DType, HostCall, Op, Result, Routine, Values};

use super::site::Site;
use super::{Importer, tensor};
use crate::ir::Attribute;
use crate::{Check, Tolerance};

impl<'p, 'a> Importer<'p, 'a> {
    pub(super) fn check(&mut self, site: &Site<'_, 'p, 'a>, name: &str) -> Result<Values> {
        let (b, fields, is_call) = (site.b, site.fields(), site.name == "custom_call");
        let tolerance = match name.trim_end_matches("_const") {
            "check.expect_eq" => Tolerance::Exact,
            "check.eq" => Tolerance::Absolute(0.0001),
            "check.expect_almost_eq" => {
                let given = fields.optional("tolerance", "a number", Attribute::as_float)?;
                Tolerance::Absolute(given.unwrap_or(if is_call { 0.001 } else { 0.0001 }))
            }
            "check.expect_close" => Tolerance::Ulps {
                min: fields.size_or("min_ulp_difference", 0)? as u64,
                max: fields.size_or("max_ulp_difference", if is_call { 3 } else { 1 })? as u64,
            },
            _ => return Err(site.error(format!("`{name}` is not a supported check"))),
        };
        let [actual, expected] = if name.ends_with("_const") {
            [site.operands::<1>()?[0], tensor::literal(site)?]
        } else {
            site.operands()?
        };
        if b.ty(actual) != b.ty(expected) {
            return Err(site.error(format!("cannot compare {} with {}", b.ty(actual), b.ty(expected))));
        }
        if let Some(checks) = &mut self.checks {
            let routine = Routine::Callback { id: checks.len() as u64, has_effects: true };
            checks.push(Check { tolerance, origin: b.origin() });
            b.push(Op::Host(HostCall { routine, results: Vec::new() }.into()), &[actual, expected])?;
        }
        Ok(site.op.results.iter().map(|_| b.scalar(DType::Bool, true)).collect())
    }
}
