using System;
using System.Threading;

class Work {
  static void Try(Action action) {
    try { action(); } catch (Exception error) { Console.WriteLine(error.GetType().Name); }
  }

  static void Main(string[] arguments) {
    var kept = new object[500];
    var worker = new Thread(() => { for (int i = 0; i < 300000; i++) kept[i % 500] = new int[i % 20]; });
    worker.Start();
    GC.Collect();
    worker.Join();
    Console.WriteLine(((int[])kept[7]).Length);
    if (arguments.Length == 0) return;

    string nothing = null;
    int zero = arguments.Length - 1;
    Try(() => Console.WriteLine(nothing.Length));
    Try(() => Console.WriteLine(1 / zero));
    Try(() => typeof(int).GetMethod("Parse", new[] { typeof(string) }).Invoke(null, new object[] { "x" }));
  }
}
