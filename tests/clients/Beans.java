import java.io.*;
import java.math.*;
import java.time.*;
import java.util.*;

/** Serializes beans as Spring AMQP's default converter does, each into a file in the folder that is named. */
public class Beans {
    enum Shift { NIGHT }

    static class BaseEvent implements Serializable {
        int eventId = 65537;
        Long factoryId = 12L;
        String uuid;
        long businessId = 9007199254740993L;

        BaseEvent(String uuid) { this.uuid = uuid; }
    }

    static class Wrapped extends BaseEvent {
        Object data;

        Wrapped(String uuid, Object data) { super(uuid); this.data = data; }
    }

    static class Flat extends BaseEvent {
        double celsius = 212.5;
        transient int skipped = 1;

        Flat() { super("flat"); }
    }

    static class Values implements Serializable {
        String text = "温度\u0000🔥", same = text, none;
        boolean flag = true;
        char letter = 'é';
        float ratio = 0.1f;
        byte[] bytes = {0, -1};
        Shift shift = Shift.NIGHT;
        BigDecimal price = new BigDecimal("-12345678901234567890.050"), small = new BigDecimal("0.001");
        UUID id = UUID.fromString("f81d4fae-7dec-11d0-a765-00a0c91e6bf6");
        Date date = new Date(1798859045678L);
        java.sql.Timestamp stamp = new java.sql.Timestamp(1798859045678L);
        LocalDateTime local = LocalDateTime.of(2027, 1, 2, 3, 4);
        OffsetDateTime offset = OffsetDateTime.parse("2027-01-02T03:04:05.5+08:00");
        List<Object> lists = new ArrayList<>(List.of(List.of(1), Arrays.asList("a"), new TreeSet<>(Set.of(2)), Collections.emptyList()));
        Map<Integer, Object> maps = new HashMap<>(Map.of(1, Map.of("k", "v")));
    }

    /** Says so if anything ever deserializes it. */
    static class Trap implements Serializable {
        String marker;

        private void readObject(ObjectInputStream in) throws Exception {
            in.defaultReadObject();
            new File(marker).createNewFile();
        }
    }

    public static void main(String[] arguments) throws IOException {
        Trap trap = new Trap();
        trap.marker = arguments[0] + "/ran";
        Wrapped loop = new Wrapped("loop", null);
        loop.data = loop;
        Object bomb = "x", deep = null;
        for (int level = 0; level < 50; level++) bomb = new Object[] {bomb, bomb};
        for (int level = 0; level < 200; level++) deep = new Object[] {deep};

        for (BaseEvent bean : List.of(
                new Wrapped("wrapped", "{\"celsius\":212.5}"), new Flat(), new Wrapped("values", new Values()),
                new Wrapped("trap", trap), loop, new Wrapped("bomb", bomb), new Wrapped("deep", deep),
                new Wrapped("url", new java.net.URL("http://127.0.0.1/")))) {
            try (ObjectOutputStream out = new ObjectOutputStream(new FileOutputStream(arguments[0] + "/" + bean.uuid))) {
                out.writeObject(bean);
            }
        }
    }
}
