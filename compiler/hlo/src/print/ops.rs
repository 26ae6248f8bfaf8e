//! The text of each op: its pretty form where StableHLO has one, and otherwise the generic form.

use std::fmt::{self, Write};

use itertools::Itertools;

use super::{Name, Printer, constant, list};
use crate::sharding::Quoted;
use crate::{
    Collective, CollectiveKind, ConvDims, ConvLayout, DotDims, Func, IndexingDims, Manual, Node, Op, Routine,
    Scalar, Unary, WindowDim,
};

impl<'a> Printer<'a> {
    pub(super) fn op(&mut self, func: &'a Func, node: &'a Node, operands: &[Name]) -> fmt::Result {
        let types = |values: &[crate::Value]| list(values.iter().map(|&value| func.ty(value)));
        let (name, args, results) = (node.op.name(), list(operands), types(&node.results));
        let signature = match node.results.len() {
            1 => format!("({}) -> {results}", types(&node.operands)),
            _ => format!("({}) -> ({results})", types(&node.operands)),
        };
        let keeps_type = node.operands.iter().chain(&node.results).map(|&value| func.ty(value)).all_equal();
        match &node.op {
            Op::Constant(tensor) => {
                self.text.write_str("stablehlo.constant ")?;
                constant::write(&mut self.text, tensor, self.elides)?;
                write!(self.text, " : {results}")
            }
            Op::Iota { dim, .. } => write!(self.text, "stablehlo.iota dim = {dim} : {results}"),
            Op::DeviceId => write!(self.text, "stablehlo.partition_id : {results}"),
            Op::Map(Scalar::Unary(Unary::Erf)) => {
                write!(self.text, "chlo.erf {args} : {results} -> {results}")
            }
            Op::Map(Scalar::Unary(_) | Scalar::Binary(_) | Scalar::Fma) | Op::Barrier if keeps_type => {
                write!(self.text, "stablehlo.{name} {args} : {results}")
            }
            Op::TopK(k) => {
                write!(self.text, "chlo.top_k({args}, k = {k}) : {} -> ({results})", types(&node.operands))
            }
            Op::Shard(sharding) => {
                let sharding = self.sharding(sharding);
                write!(self.text, "sdy.sharding_constraint {args} {sharding} : {results}")
            }
            Op::While { cond, body } => {
                let state = self.new_names(operands.len());
                let starts =
                    list(state.iter().zip(operands).map(|(name, start)| format!("{name} = {start}")));
                let colon = if state.is_empty() { "" } else { " : " };
                write!(self.text, "stablehlo.while({starts}){colon}{results}")?;
                self.new_line()?;
                self.text.write_str("cond {")?;
                self.body(cond, &state, "stablehlo.return")?;
                self.text.write_str(" do {")?;
                self.body(body, &state, "stablehlo.return")
            }
            Op::Case(branches) => {
                write!(self.text, "\"stablehlo.case\"({}) (", operands[0])?;
                for (i, branch) in branches.iter().enumerate() {
                    self.text.write_str(if i == 0 { "{" } else { ", {" })?;
                    self.body(branch, &operands[1..], "stablehlo.return")?;
                }
                write!(self.text, ") : (tensor<i32>) -> ({results})")
            }
            Op::Call(callee) => {
                let number = self.callee(callee);
                write!(self.text, "func.call @f{number}({args}) : {signature}")
            }
            Op::Manual(manual) => {
                self.manual(manual, &args)?;
                write!(self.text, " : {signature}")
            }
            op => {
                match pretty(op, &args) {
                    Some(text) => self.text.write_str(&text)?,
                    None => self.generic(op, &args, node.operands.first().map_or(&[], |&x| func.dims(x)))?,
                }
                write!(self.text, " : {signature}")
            }
        }
    }

    fn manual(&mut self, manual: &'a Manual, args: &str) -> fmt::Result {
        let meshes = manual.operands.iter().chain(&manual.results).map(|sharding| &sharding.mesh);
        let mesh = meshes.max_by_key(|mesh| mesh.axes.len()).cloned().unwrap_or_default();
        let [ins, outs] = [&manual.operands, &manual.results]
            .map(|all| list(all.iter().map(|one| self.sharding_on(&mesh, one))));
        let axes =
            list(manual.axes.iter().sorted().filter_map(|&axis| Some(Quoted(&mesh.axes.get(axis)?.0))));
        let (names, params) = self.declare(&manual.body);
        write!(self.text, "sdy.manual_computation({args}) in_shardings=[{ins}] out_shardings=[{outs}] ")?;
        write!(self.text, "manual_axes={{{axes}}} ({params}) {{")?;
        self.body(&manual.body, &names, "sdy.return")
    }

    /// `shape` is that of the first operand.
    fn generic(&mut self, op: &'a Op, args: &str, shape: &[usize]) -> fmt::Result {
        let name = if let Op::Scan { .. } = op { "reduce_window" } else { op.name() };
        let properties = if let Op::Collective(collective) = op {
            self.collective(collective)
        } else {
            properties(op, shape)
        };
        write!(self.text, "\"stablehlo.{name}\"({args}) <{{{properties}}}>")?;
        let regions = op.regions();
        for (i, &region) in regions.iter().enumerate() {
            self.text.write_str(if i == 0 { " ({" } else { ", {" })?;
            let (names, params) = self.declare(region);
            self.new_line()?;
            write!(self.text, "^bb0({params}):")?;
            self.body(region, &names, "stablehlo.return")?;
        }
        self.text.write_str(if regions.is_empty() { "" } else { ")" })
    }

    fn collective(&mut self, Collective { kind, groups, .. }: &Collective) -> String {
        self.channels += 1;
        self.devices = groups.iter().flatten().fold(self.devices, |count, &device| count.max(device + 1));
        let width =
            if *kind == CollectiveKind::Permute { 2 } else { groups.iter().map(Vec::len).max().unwrap_or(0) };
        let rows =
            groups.iter().map(|group| group.iter().map(|&device| device as i64).pad_using(width, |_| -1));
        let own = match kind {
            CollectiveKind::AllReduce => "use_global_device_ids, replica_groups".into(),
            CollectiveKind::AllGather { dim } => {
                format!("all_gather_dim = {dim} : i64, use_global_device_ids, replica_groups")
            }
            CollectiveKind::ReduceScatter { dim } => {
                format!("scatter_dimension = {dim} : i64, use_global_device_ids, replica_groups")
            }
            CollectiveKind::AllToAll { split, concat } => format!(
                "split_dimension = {split} : i64, concat_dimension = {concat} : i64, split_count = {width} : i64, replica_groups"
            ),
            CollectiveKind::Permute => "source_target_pairs".into(),
            CollectiveKind::Broadcast => "replica_groups".into(),
        };
        let channel = format!("#stablehlo.channel_handle<handle = {}, type = 1>", self.channels);
        format!("channel_handle = {channel}, {own} = {}", table(rows, width))
    }
}

/// The pretty form, up to its function type, of an op that has one.
fn pretty(op: &Op, args: &str) -> Option<String> {
    let name = op.name();
    let rest = match op {
        &Op::Map(Scalar::Compare { direction, total }) => {
            return Some(format!(
                "stablehlo.compare {}, {args}{}",
                direction.name(),
                if total { ", TOTALORDER" } else { "" }
            ));
        }
        Op::Map(Scalar::ReducePrecision { exponent_bits, mantissa_bits }) => {
            format!(", format = e{exponent_bits}m{mantissa_bits}")
        }
        Op::Map(_) | Op::Reshape(_) | Op::Reinterpret(_) | Op::DynamicUpdateSlice => String::new(),
        Op::Broadcast { mapping: dims, .. } | Op::Transpose(dims) | Op::Reverse(dims) => {
            format!(", dims = {dims:?}")
        }
        Op::Slice(ranges) => {
            let stride = |stride| if stride == 1 { String::new() } else { format!(":{stride}") };
            format!(
                " [{}]",
                list(ranges.iter().map(|r| format!("{}:{}{}", r.start, r.limit, stride(r.stride))))
            )
        }
        Op::Pad(padding) => {
            let (low, high, interior): (Vec<_>, Vec<_>, Vec<_>) =
                padding.iter().map(|p| (p.low, p.high, p.interior)).collect();
            format!(", low = {low:?}, high = {high:?}, interior = {interior:?}")
        }
        Op::Concatenate(dim) => format!(", dim = {dim}"),
        Op::DynamicSlice(sizes) => format!(", sizes = {sizes:?}"),
        Op::Dot { dims, .. } => {
            let DotDims { lhs_batch, rhs_batch, lhs_contracting, rhs_contracting } = &**dims;
            let batch = if lhs_batch.is_empty() {
                String::new()
            } else {
                format!(", batching_dims = {lhs_batch:?} x {rhs_batch:?}")
            };
            format!("{batch}, contracting_dims = {lhs_contracting:?} x {rhs_contracting:?}")
        }
        Op::Convolution { dims, .. } => return Some(convolution(dims, args)),
        Op::Reduce { dims, combiner } if args.matches('%').count() == 2 && combiner.nodes().len() == 1 => {
            let (args, op) = (
                args.replace(',', " init:"),
                combiner.as_binary().filter(|op| op.identity(crate::DType::I32).is_some())?,
            );
            return Some(format!(
                "stablehlo.reduce({args}) applies stablehlo.{} across dimensions = {dims:?}",
                op.name()
            ));
        }
        Op::Assert(message) => {
            let attributes = format!("error_message = {}, has_side_effect = true", Quoted(message));
            return Some(format!("stablehlo.custom_call @shape_assertion({args}) {{{attributes}}}"));
        }
        Op::Host(call) => match &call.routine {
            Routine::Fft { kind, lengths } => format!(", type = {}, length = {lengths:?}", kind.name()),
            Routine::Cholesky { lower } => format!(", lower = {lower}"),
            Routine::TriangularSolve(_) => return None,
            Routine::Callback { id, has_effects } => {
                let attributes = format!("backend_config = \"{id}\", has_side_effect = {has_effects}");
                return Some(format!("stablehlo.custom_call @xlift.callback({args}) {{{attributes}}}"));
            }
            Routine::Factor(_) => return Some(format!("stablehlo.custom_call @{name}({args})")),
        },
        _ => return None,
    };
    Some(format!("stablehlo.{name} {args}{rest}"))
}

fn convolution(dims: &ConvDims, args: &str) -> String {
    let layout = |layout: &ConvLayout, [batch, feature]: [&str; 2]| {
        let spatial = layout.spatial.iter().enumerate().map(|(i, &d)| (d, i.to_string()));
        let labels = spatial.chain([(layout.batch, batch.into()), (layout.feature, feature.into())]);
        list(labels.sorted().map(|(_, label)| label))
    };
    let (input, kernel, output) =
        (layout(&dims.input, ["b", "f"]), layout(&dims.kernel, ["o", "i"]), layout(&dims.output, ["b", "f"]));
    let each = |part: fn(&WindowDim) -> usize| list(dims.window.iter().map(part));
    let pad = list(dims.window.iter().map(|w| format!("[{}, {}]", w.low, w.high)));
    format!(
        "stablehlo.convolution({args}) dim_numbers = [{input}]x[{kernel}]->[{output}], \
         window = {{stride = [{}], pad = [{pad}], lhs_dilate = [{}], rhs_dilate = [{}]}} \
         {{batch_group_count = {} : i64, feature_group_count = {} : i64}}",
        each(|w| w.stride),
        each(|w| w.base_dilation),
        each(|w| w.dilation),
        dims.batch_groups,
        dims.feature_groups
    )
}

/// The properties of an op in generic form.
fn properties(op: &Op, shape: &[usize]) -> String {
    match op {
        Op::Gather { dims, slice_sizes } => {
            let names = IndexingDims::GATHER_FIELDS;
            format!(
                "dimension_numbers = #stablehlo.gather<{}>, slice_sizes = {}",
                indexing(dims, names),
                array(slice_sizes)
            )
        }
        Op::Scatter { dims, .. } => {
            let names = IndexingDims::SCATTER_FIELDS;
            format!("scatter_dimension_numbers = #stablehlo.scatter<{}>", indexing(dims, names))
        }
        Op::Reduce { dims, .. } => format!("dimensions = {}", array(dims)),
        Op::ReduceWindow { window: dims, .. } => dilated_window(dims),
        Op::SelectAndScatter { window: dims, .. } => window(dims),
        &Op::Scan { dim, reverse, .. } => {
            let (mut dims, size) = (vec![WindowDim::UNIT; shape.len()], shape[dim].max(1));
            let (low, high) = if reverse { (0, size as i64 - 1) } else { (size as i64 - 1, 0) };
            dims[dim] = WindowDim { size, low, high, ..WindowDim::UNIT };
            window(&dims)
        }
        Op::Sort { dim, .. } => format!("dimension = {dim} : i64, is_stable = true"),
        Op::Host(call) if let Routine::TriangularSolve(solve) = &call.routine => format!(
            "left_side = {}, lower = {}, unit_diagonal = {}, transpose_a = #stablehlo<transpose {}>",
            solve.left,
            solve.lower,
            solve.unit_diagonal,
            solve.transpose.name()
        ),
        _ => String::new(),
    }
}

impl IndexingDims {
    /// What StableHLO's gather calls the five lists, in order.
    pub const GATHER_FIELDS: [&str; 5] = [
        "offset_dims",
        "collapsed_slice_dims",
        "operand_batching_dims",
        "start_indices_batching_dims",
        "start_index_map",
    ];

    /// What its scatter calls them.
    pub const SCATTER_FIELDS: [&str; 5] = [
        "update_window_dims",
        "inserted_window_dims",
        "input_batching_dims",
        "scatter_indices_batching_dims",
        "scatter_dims_to_operand_dims",
    ];
}

fn indexing(dims: &IndexingDims, names: [&str; 5]) -> String {
    let lists = [&dims.window, &dims.collapsed, &dims.operand_batch, &dims.indices_batch, &dims.index_map];
    let given = names.iter().zip(lists).filter(|(_, dims)| !dims.is_empty());
    list(
        given
            .map(|(name, dims)| format!("{name} = {dims:?}"))
            .chain([format!("index_vector_dim = {}", dims.index_vector)]),
    )
}

fn window(dims: &[WindowDim]) -> String {
    let (sizes, strides) = (array(dims.iter().map(|w| w.size)), array(dims.iter().map(|w| w.stride)));
    let padding = table(dims.iter().map(|w| [w.low, w.high]), 2);
    format!("window_dimensions = {sizes}, window_strides = {strides}, padding = {padding}")
}

fn dilated_window(dims: &[WindowDim]) -> String {
    let (base, own) = (array(dims.iter().map(|w| w.base_dilation)), array(dims.iter().map(|w| w.dilation)));
    format!("{}, base_dilations = {base}, window_dilations = {own}", window(dims))
}

fn array<T: fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    let items = list(items);
    if items.is_empty() { "array<i64>".into() } else { format!("array<i64: {items}>") }
}

fn table(rows: impl ExactSizeIterator<Item = impl IntoIterator<Item = i64>>, width: usize) -> String {
    let ty = format!("tensor<{}x{width}xi64>", rows.len());
    let rows = list(rows.map(|row| format!("[{}]", list(row))));
    if rows.is_empty() { format!("dense<> : {ty}") } else { format!("dense<[{rows}]> : {ty}") }
}
