//! Builds a two-layer network as a TensorFlow graph, differentiates it, and trains it to tell the points inside a
//! circle from those outside.

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use xlift::graph::{Graph, Request};
use xlift::{DType, Options, Result, Session, Tensor, Type};

const BATCH: usize = 256;
const WEIGHTS: [(&str, &[usize]); 4] = [("w1", &[2, 32]), ("b1", &[32]), ("w2", &[32, 2]), ("b2", &[2])];

/// A graph whose node `step` gives the mean loss of a batch, after one step of gradient descent.
fn network() -> Result<Graph> {
    let mut g = Graph::default();
    let (points, labels) =
        (g.placeholder("points", DType::F32, &[-1, 2]), g.placeholder("truth", DType::I32, &[-1]));
    let handles = WEIGHTS.map(|(name, _)| g.add(name, "VarHandleOp", &[], []));
    let [w1, b1, w2, b2] =
        handles.map(|handle| g.add(&format!("read_{}", handle.node), "ReadVariableOp", &[handle], []));

    let hidden = g.add("product1", "MatMul", &[points, w1], []);
    let hidden = g.add("sum1", "BiasAdd", &[hidden, b1], []);
    let hidden = g.add("hidden", "Relu", &[hidden], []);
    let logits = g.add("product2", "MatMul", &[hidden, w2], []);
    let logits = g.add("logits", "BiasAdd", &[logits, b2], []);
    let losses = g.add("losses", "SparseSoftmaxCrossEntropyWithLogits", &[logits, labels], []);
    let batch_axis = g.constant("batch_axis", Tensor::scalar(DType::I32, 0));
    let loss = g.add("loss", "Mean", &[losses, batch_axis], []);

    let gradients = g.add_gradients(&[loss], &handles)?;
    let rate = g.constant("rate", Tensor::scalar(DType::F32, 0.3));
    let step = g.add("step", "Identity", &[loss], []);
    for (handle, gradient) in handles.into_iter().zip(gradients) {
        let name = format!("descend_{}", handle.node);
        let update = g.add(&name, "ResourceApplyGradientDescent", &[handle, rate, gradient], []);
        g.nodes[step.node].controls.push(update.node);
    }
    Ok(g)
}

fn main() -> Result<()> {
    let mut rng = SmallRng::seed_from_u64(0);
    let mut random =
        |dims: &[usize]| Tensor::from_fn(Type::new(DType::F32, dims), |_| rng.random_range(-1.0..1.0));
    let session = Session::new(network()?.into(), &Options::default())?;
    WEIGHTS.iter().for_each(|(name, dims)| session.assign(name, random(dims)));

    let train = session.function(&Request { fetches: vec!["step".into()], ..Request::default() })?;
    for step in 0..=1000 {
        let points = random(&[BATCH, 2]);
        let inside =
            points.as_slice::<f32>()?.chunks(2).map(|point| i32::from(point[0].hypot(point[1]) < 0.8));
        let labels = Tensor::from_slice(&[BATCH], &inside.collect::<Vec<_>>())?;
        let loss = train.run(&[points, labels])?[0].get(0).to_f64();
        if step % 200 == 0 {
            println!("step {step:4}: loss {loss:.4}");
        }
    }
    Ok(())
}
