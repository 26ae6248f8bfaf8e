//! A whole selection as one module that needs no session, for ahead-of-time compilation.

use std::sync::Arc;

use itertools::Itertools;
use xlift_hlo::{Builder, Module, Result, Tensor, Type, Value, ensure};

use super::{Environment, Place, Source, lower_with};
use crate::functionalize::functionalize;
use crate::variables::variable_name;
use crate::{DataType, Datum, Dump, Library, Node, Selection, Shape, Variables};

/// The variables that the module writes follow its inputs and, in the same order, its outputs. Any other
/// variable is a constant.
pub struct WholeModule {
    pub module: Module,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    /// The present value of each variable that is written.
    pub variables: Vec<Tensor>,
}

/// Those of the `exposed` variables that are not written become inputs too, before the written ones.
pub fn lower_whole(
    selection: &Selection,
    types: &[Type],
    exposed: &[String],
    library: &Arc<Library>,
    variables: &Variables,
) -> Result<WholeModule> {
    let Selection { function, inputs, outputs } = selection;
    ensure!(types.len() == inputs.len(), "the model takes {} inputs, not {}", inputs.len(), types.len());
    inputs.iter().zip(types).try_for_each(|(input, ty)| input.check(ty))?;
    let (function, library) = &functionalize(function, library)?;
    // A variable with no saved value can still be the caller's to fill, if its type is declared.
    let assumed = variables.fork();
    let declared = selection.function.graph.nodes.iter().filter_map(|node| unsaved(node, variables));
    assumed.write(declared.collect::<Result<Vec<_>>>()?);
    let mut lowered = lower_with(Environment { library, variables: &assumed, probe: None }, |scope| {
        let args =
            types.iter().enumerate().map(|(i, ty)| Datum::Tensor(scope.source(Source::Input(i), ty.clone())));
        let results = scope.call(function, args.collect())?;
        let read = |result| {
            if let Datum::Reference(name) = result {
                scope.read(&name).map(Datum::Tensor)
            } else {
                Ok(result)
            }
        };
        results.into_iter().map(read).collect()
    })?;

    lowered.writes.retain(|write| Dump::from_variable(&write.0).is_none());
    let (b, main, view) = (Builder::new(), &lowered.module.main, variables.view());
    let (result_types, param_types) =
        (main.result_types().cloned().collect_vec(), main.param_types().cloned().collect_vec());
    let written_type = |place: &Place| place.find(&result_types, &param_types, |tensor| tensor.ty().clone());
    let value = |(name, place): &(Arc<str>, Place)| {
        view.get(name).cloned().map_or_else(|| Tensor::try_zeros(written_type(place)), Ok)
    };
    let values: Vec<_> = lowered.writes.iter().map(value).try_collect()?;
    let written = |name: &str| lowered.writes.binary_search_by_key(&name, |write| &write.0);
    let read_only = exposed.iter().filter(|name| written(name).is_err()).collect_vec();
    let unchanging: Vec<Tensor> = read_only.iter().map(|name| view.read(name)).try_collect()?;
    let params = types
        .iter()
        .chain(unchanging.iter().chain(&values).map(Tensor::ty))
        .map(|ty| b.param(ty.clone()))
        .collect_vec();
    let arg = |source: &Source| match source {
        Source::Input(i) => Ok(params[*i]),
        Source::Variable(name) => match written(name) {
            Ok(i) => Ok(params[types.len() + read_only.len() + i]),
            Err(_) if let Some(i) = read_only.iter().position(|other| ***other == **name) => {
                Ok(params[types.len() + i])
            }
            Err(_) => view.read(name).map(|tensor| b.constant(tensor)),
        },
    };
    let args: Vec<Value> = lowered.params.iter().map(arg).try_collect()?;
    let results = b.inline(main, &args)?;
    let places: Vec<_> = lowered.outputs.iter().map(Datum::tensor).try_collect()?;
    let results = places
        .into_iter()
        .chain(lowered.writes.iter().map(|write| &write.1))
        .map(|place| place.find(&results, &args, |tensor| b.constant(tensor.clone())));
    let (results, names) = (results.collect_vec(), || lowered.writes.iter().map(|write| write.0.to_string()));
    Ok(WholeModule {
        module: b.finish(&results).into(),
        inputs: inputs.iter().map(|input| &input.name).chain(read_only).cloned().chain(names()).collect(),
        outputs: outputs.iter().cloned().chain(names()).collect(),
        variables: values,
    })
}

/// Zeros for the variable that a node declares, if it has no value.
fn unsaved(node: &Node, variables: &Variables) -> Option<Result<(Arc<str>, Tensor)>> {
    let name = matches!(&*node.op, "VarHandleOp" | "VariableV2").then(|| variable_name(node))?;
    let dtype = node.attrs.get::<DataType>("dtype")?.numeric().ok()?;
    let ty = Type { dtype, dims: node.attrs.get::<Shape>("shape")?.fixed()? };
    let zeros = || Tensor::try_zeros(ty).map_err(|error| error.context(format_args!("variable `{name}`")));
    variables.view().get(&name).is_none().then(|| Ok((name.clone(), zeros()?)))
}
