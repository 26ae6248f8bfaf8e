//! Variables and the ops that update them. A lowered program reads its variables at its start and returns
//! their last values, so these ops only keep track of what each variable holds.

use xlift_hlo::{DType, Expr, Formula, Result, Value, bail, ensure};

use super::Access::{Read, Update, Write};
use super::indexing::{combiner_in_name, gather, gather_nd, scatter_nd, scatter_rows};
use super::{OpDef, Single, any, effect, one};
use crate::lower::Call;
use crate::variables::variable_name;
use crate::{Datum, Dump};

pub(super) const OPS: &[OpDef] = &[
    any("VarHandleOp", Single, |c| Ok(vec![Datum::Resource(variable_name(c.node))])),
    any("Variable VariableV2", Single, |c| Ok(vec![Datum::Reference(variable_name(c.node))])),
    one("ReadVariableOp", |c| {
        let x = current(c)?;
        ensure!(
            c.attr_or("dtype", c.dtype(x))? == c.dtype(x),
            "the variable holds {}, not its dtype",
            c.ty(x)
        );
        Ok(x)
    })
    .with(Read),
    one("VariableShape", |c| Ok(c.vector(c.attr_or("out_type", DType::I32)?, &c.dims(current(c)?))))
        .with(Read),
    one("VarIsInitializedOp IsVariableInitialized", |c| {
        Ok(c.scalar(DType::Bool, c.has_variable(c.variable(0)?)))
    })
    .with(Read),
    one("ResourceGather", |c| gather(c, current(c)?, 0)).with(Read),
    one("ResourceGatherNd", |c| gather_nd(c, current(c)?)).with(Read),
    effect("DisableCopyOnRead", |_| Ok(())),
    effect("DumpTensor", |c| {
        if c.flag("enabled") {
            c.write(&Dump::variable(c.node)?, c.arg(0)?);
        }
        Ok(())
    })
    .with(Write),
    effect("AssignVariableOp Assign", |c| c.variable(0).and_then(|name| c.arg(1).map(|x| c.write(name, x))))
        .with(Write),
    effect("AssignAddVariableOp AssignAdd", |c| step(c, |[x], [change]| [x + change])).with(Update),
    effect("AssignSubVariableOp AssignSub", |c| step(c, |[x], [change]| [x - change])).with(Update),
    effect("ResourceStridedSliceAssign StridedSliceAssign", |c| {
        update(c, |x| super::slicing::assign_slice(c, x))
    })
    .with(Update),
    effect(
        "ResourceScatterUpdate ResourceScatterAdd ResourceScatterSub ResourceScatterMul ResourceScatterDiv \
         ResourceScatterMin ResourceScatterMax ScatterUpdate ScatterAdd ScatterSub ScatterMul ScatterDiv \
         ScatterMin ScatterMax",
        |c| {
            update(c, |x| {
                let updated = scatter_rows(c, x, c.arg(1)?, c.arg(2)?, combiner_in_name(c))?;
                c.require_below(c.arg(1)?, c.dims(x)[0], "an index").map(|()| updated)
            })
        },
    )
    .with(Update),
    effect(
        "ResourceScatterNdUpdate ResourceScatterNdAdd ResourceScatterNdSub ResourceScatterNdMin \
         ResourceScatterNdMax ScatterNdUpdate ScatterNdAdd ScatterNdSub",
        |c| update(c, |x| scatter_nd(c, x, c.arg(1)?, c.arg(2)?, combiner_in_name(c))),
    )
    .with(Update),
    // Optimizers. `x` is the variable and `g` its gradient.
    effect("ResourceApplyGradientDescent ApplyGradientDescent", |c| step(c, |[x], [rate, g]| [x - rate * g]))
        .with(Update),
    effect("ResourceApplyMomentum ApplyMomentum", |c| {
        step(c, |[x, sum], [rate, g, momentum]| {
            let sum = sum * momentum + g;
            [x - rate * if c.flag("use_nesterov") { g + sum * momentum } else { sum }, sum]
        })
    })
    .with(Update),
    effect("ResourceApplyKerasMomentum", |c| {
        step(c, |[x, velocity], [rate, g, momentum]| {
            let velocity = velocity * momentum - rate * g;
            [x + if c.flag("use_nesterov") { velocity * momentum - rate * g } else { velocity }, velocity]
        })
    })
    .with(Update),
    effect("ResourceApplyAdam ApplyAdam", |c| {
        step(c, |[x, m, v], [power1, power2, rate, beta1, beta2, epsilon, g]| {
            let (m, v) = (decayed(m, g, beta1), decayed(v, g * g, beta2));
            let direction = if c.flag("use_nesterov") { decayed(m, g, beta1) } else { m };
            [x - direction * adam_rate(rate, power1, power2) / (v.sqrt() + epsilon), m, v]
        })
    })
    .with(Update),
    effect("ResourceApplyAdamWithAmsgrad", |c| {
        step(c, |[x, m, v, most], [power1, power2, rate, beta1, beta2, epsilon, g]| {
            let (m, v) = (decayed(m, g, beta1), decayed(v, g * g, beta2));
            let most = most.max(v);
            [x - m * adam_rate(rate, power1, power2) / (most.sqrt() + epsilon), m, v, most]
        })
    })
    .with(Update),
    effect("ResourceApplyAdaMax ApplyAdaMax", |c| {
        step(c, |[x, m, v], [power1, rate, beta1, beta2, epsilon, g]| {
            let (m, v) = (decayed(m, g, beta1), (v * beta2).max(g.abs()));
            [x - rate / (1.0 - power1) * (m / (v + epsilon)), m, v]
        })
    })
    .with(Update),
    effect("ResourceApplyAdagrad ApplyAdagrad", |c| {
        let updates = c.attr_or("update_slots", true)?;
        step(c, |[x, sum], [rate, g]| adagrad([x, sum], [rate, rate.constant(0), g], updates))
    })
    .with(Update),
    effect("ResourceApplyAdagradV2 ApplyAdagradV2", |c| {
        let updates = c.attr_or("update_slots", true)?;
        step(c, |state, operands| adagrad(state, operands, updates))
    })
    .with(Update),
    effect("ResourceApplyAdadelta ApplyAdadelta", |c| {
        step(c, |[x, squares, changes], [rate, rho, epsilon, g]| {
            let squares = decayed(squares, g * g, rho);
            let change = (changes + epsilon).sqrt() / (squares + epsilon).sqrt() * g;
            [x - change * rate, squares, decayed(changes, change * change, rho)]
        })
    })
    .with(Update),
    effect("ResourceApplyRMSProp ApplyRMSProp", |c| {
        step(c, |[x, squares, velocity], [rate, rho, momentum, epsilon, g]| {
            let squares = decayed(squares, g * g, rho);
            let velocity = velocity * momentum + g * rate / (squares + epsilon).sqrt();
            [x - velocity, squares, velocity]
        })
    })
    .with(Update),
    effect("ResourceApplyCenteredRMSProp ApplyCenteredRMSProp", |c| {
        step(c, |[x, mean, squares, velocity], [rate, rho, momentum, epsilon, g]| {
            let (mean, squares) = (decayed(mean, g, rho), decayed(squares, g * g, rho));
            let velocity = velocity * momentum + g * rate / (squares - mean * mean + epsilon).sqrt();
            [x - velocity, mean, squares, velocity]
        })
    })
    .with(Update),
    effect("ResourceApplyProximalGradientDescent ApplyProximalGradientDescent", |c| {
        step(c, |[x], [rate, l1, l2, g]| [proximal(x, [rate, l1, l2, g])])
    })
    .with(Update),
    effect("ResourceApplyProximalAdagrad ApplyProximalAdagrad", |c| {
        step(c, |[x, sum], [rate, l1, l2, g]| {
            let sum = sum + g * g;
            [proximal(x, [rate / sum.sqrt(), l1, l2, g]), sum]
        })
    })
    .with(Update),
    effect("ResourceApplyFtrl ApplyFtrl", |c| {
        step(c, |state, [g, rate, l1, l2, power]| ftrl(c, state, [g, rate, l1, l2, l2.constant(0), power]))
    })
    .with(Update),
    effect("ResourceApplyFtrlV2 ApplyFtrlV2", |c| step(c, |state, operands| ftrl(c, state, operands)))
        .with(Update),
    effect("ResourceApplyAddSign ApplyAddSign", |c| {
        step(c, |[x, m], [rate, alpha, decay, beta, g]| {
            let m = decayed(m, g, beta);
            [x - rate * (alpha + decay * g.sign() * m.sign()) * g, m]
        })
    })
    .with(Update),
    effect("ResourceApplyPowerSign ApplyPowerSign", |c| {
        step(c, |[x, m], [rate, log_base, decay, beta, g]| {
            let m = decayed(m, g, beta);
            [x - rate * (log_base * decay * g.sign() * m.sign()).exp() * g, m]
        })
    })
    .with(Update),
];

fn current(c: &Call<'_>) -> Result<Value> {
    c.read(c.variable(0)?)
}

fn update(c: &Call<'_>, f: impl FnOnce(Value) -> Result<Value>) -> Result<()> {
    c.write(c.variable(0)?, f(current(c)?)?);
    Ok(())
}

/// Updates the first `V` inputs, which are variables, by a formula of their values and the next `N` inputs.
fn step<const V: usize, const N: usize>(
    c: &Call<'_>,
    f: impl for<'a> FnOnce([Expr<'a>; V], [Expr<'a>; N]) -> [Expr<'a>; V],
) -> Result<()> {
    let formula = Formula::new(c);
    let old = (0..V).map(|i| c.read(c.variable(i)?)).collect::<Result<Vec<_>>>()?;
    let operands = c.arg_range(V..V + N)?;
    let new =
        f(std::array::from_fn(|i| formula.of(old[i])), std::array::from_fn(|i| formula.of(operands[i])));
    for (i, new) in new.into_iter().enumerate() {
        match new.finish()? {
            new if c.ty(new) == c.ty(old[i]) => c.write(c.variable(i)?, new),
            new => bail!("cannot update a variable of {} with {}", c.ty(old[i]), c.ty(new)),
        }
    }
    Ok(())
}

fn decayed<'a>(average: Expr<'a>, new: Expr<'a>, decay: Expr<'a>) -> Expr<'a> {
    average + (new - average) * (1.0 - decay)
}

fn adam_rate<'a>(rate: Expr<'a>, power1: Expr<'a>, power2: Expr<'a>) -> Expr<'a> {
    rate * (1.0 - power2).sqrt() / (1.0 - power1)
}

fn adagrad<'a>([x, sum]: [Expr<'a>; 2], [rate, epsilon, g]: [Expr<'a>; 3], updates: bool) -> [Expr<'a>; 2] {
    let sum = if updates { sum + g * g } else { sum };
    [x - g * rate / (sum.sqrt() + epsilon), sum]
}

/// `x` moved toward zero by `amount`, and no further.
fn shrunk<'a>(x: Expr<'a>, amount: Expr<'a>) -> Expr<'a> {
    x - x.min(amount).max(-amount)
}

fn proximal<'a>(x: Expr<'a>, [rate, l1, l2, g]: [Expr<'a>; 4]) -> Expr<'a> {
    shrunk(x - g * rate, rate * l1) / (rate * l2 + 1)
}

fn ftrl<'a>(
    c: &Call<'_>,
    [x, sum, linear]: [Expr<'a>; 3],
    [g, rate, l1, l2, shrinkage, power]: [Expr<'a>; 6],
) -> [Expr<'a>; 3] {
    // `linear` may be kept multiplied by the rate, which can then be zero.
    let (factor, divisor) =
        if c.flag("multiply_linear_by_lr") { (rate, rate.constant(1)) } else { (rate.constant(1), rate) };
    let new_sum = sum + g * g;
    let [old, new] = [sum, new_sum].map(|sum| sum.pow(-power) / divisor);
    let linear = linear + (g + shrinkage * x * 2) * factor - (new - old) * x;
    [-shrunk(linear, l1 * factor) / (new + l2 * factor * 2), new_sum, linear]
}
