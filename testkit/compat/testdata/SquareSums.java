import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.TreeMap;
import java.util.stream.Collectors;
import java.util.stream.LongStream;
import org.apache.spark.api.java.JavaSparkContext;
import scala.Tuple2;

/** Sums squares by residue class through a shuffle. Executors read the modulus from a file passed with --files. */
public final class SquareSums {
  public static void main(String[] arguments) {
    try (JavaSparkContext context = new JavaSparkContext()) {
      System.out.println("RESULT " + computeSums(context, Long.parseLong(arguments[0])));
    }
  }

  static String computeSums(JavaSparkContext context, long count) {
    List<Long> numbers = LongStream.range(0, count).boxed().toList();
    List<Tuple2<Long, Long>> sums = context.parallelize(numbers, 8)
        .mapPartitionsToPair(partition -> {
          long modulus = Long.parseLong(Files.readString(Path.of("modulus.txt")).trim());
          System.out.println("executor read modulus " + modulus);
          TreeMap<Long, Long> partialSums = new TreeMap<>();
          partition.forEachRemaining(number -> partialSums.merge(number % modulus, number * number, Long::sum));
          return partialSums.entrySet().stream()
              .map(entry -> new Tuple2<>(entry.getKey(), entry.getValue())).iterator();
        })
        .reduceByKey(Long::sum, 4)
        .collect();
    return sums.stream().map(sum -> sum._1() + "=" + sum._2()).sorted().collect(Collectors.joining(","));
  }
}
