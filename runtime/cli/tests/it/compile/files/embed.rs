//! Calls two compiled models, and prints the bytes of the first one's result.

use std::io::Write;

mod mlp {
    include!("mlp.rs");
}

mod counter {
    include!("counter.rs");
}

fn main() {
    let inputs = std::fs::read("inputs").unwrap();
    let inputs: Vec<f32> = inputs.as_chunks().0.iter().map(|&bytes| f32::from_ne_bytes(bytes)).collect();
    let (x, rest) = inputs.split_first_chunk().unwrap();
    let (hidden, rest) = rest.split_first_chunk().unwrap();
    let last = rest.try_into().unwrap();
    let (mut alone, mut shared) = ([0.0; 640], [0.0; 640]);
    mlp::Model::new().run(x, hidden, last, &mut alone).unwrap();
    let broadcast = |work: &(dyn Fn() + Sync)| std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(work))));
    mlp::Model::with_threads(3, broadcast).run(x, hidden, last, &mut shared).unwrap();
    assert_eq!(alone, shared);
    std::io::stdout().write_all(&alone.map(f32::to_ne_bytes).concat()).unwrap();

    let (mut model, mut quotient) = (counter::Model::new(), [0; 2]);
    model.variables.var_total[0] = 10;
    model.run(&[3, 2], &[5, 8], &mut quotient).unwrap();
    assert_eq!((quotient, *model.variables.var_total), ([5, 4], [15, 8]));
    assert!(model.run(&[0, 1], &[1, 1], &mut quotient).unwrap_err().to_string().contains("zero"));
}
